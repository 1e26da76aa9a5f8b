"""Start a session's terminal, and keep it until `ctx agent stop`."""

import argparse
import os

from cortexfs.agents.definition import AgentDefinition
from cortexfs.build_variables import own_variables
from cortexfs.client.socket import SocketClient
from cortexfs.service.instance import require
from cortexfs.terminal.terminal_frames import StartTerminal
from ctxtool.common import session_args
from ctxtool.common.printing import add_json, show_result


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    parser.add_argument("--workspace", metavar="DIR", help="default: the git root or this folder")
    parser.add_argument(
        "--mount",
        nargs=3,
        action="append",
        default=[],
        metavar=("SRC", "DST", "ro|rw"),
        help="select or narrow a line of the agent's mount file; the others are then left out",
    )
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    agent = AgentDefinition.existing(require(), args.agent)
    start = StartTerminal(
        directory=os.getcwd(),
        workspace=os.path.realpath(args.workspace) if args.workspace else "",
        mounts=tuple((os.path.abspath(source), to, mode) for source, to, mode in args.mount),
        env=own_variables(),
    )
    with SocketClient(agent.socket) as client:
        answer = client.ask(session_args.for_session(start, args, args.session or ""))
    session, workspace = answer["session"], answer["workspace"]
    text = f"started {agent.name}, session {session}" + (f", on {workspace}" if workspace else "")
    text += f"\njoin it with: ctx agent attach {agent.name} --session {session}"
    show_result(args, {"agent": agent.name, "session": session, "workspace": workspace}, text)
