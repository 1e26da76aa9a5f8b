"""Stop an agent's terminals, with their runs and processes."""

import argparse

from cortexfs.agents.definition import AgentDefinition
from cortexfs.client.socket import SocketClient
from cortexfs.service.instance import require
from cortexfs.terminal.terminal_frames import StopTerminal
from ctxtool.common import session_args
from ctxtool.common.printing import add_json, show_result


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_agent(parser)
    parser.add_argument("-s", "--session", help="stop only this session's terminal")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    agent, stopped = AgentDefinition.existing(require(), args.agent), []
    if session_args.status_of(agent):
        request = session_args.for_session(StopTerminal(), args, args.session or "")
        with SocketClient(agent.socket) as client:
            stopped = client.ask(request)["sessions"]
    text = f"stopped {agent.name}: {', '.join(stopped)}" if stopped else "nothing is running"
    show_result(args, {"agent": agent.name, "stopped": stopped}, text)
