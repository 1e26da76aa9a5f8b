"""Cancel a session's runs.

This stops the model's stream and every process that the running tool started.
"""

import argparse
import os
import socket

from cortexfs.abi.events import Done
from cortexfs.abi.paths import within
from cortexfs.abi.requests import Cancel
from cortexfs.abi.text import plural
from cortexfs.client.socket import SocketClient
from cortexfs.host.console import say
from ctxtool.common import session_args


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    parser.add_argument("id", nargs="?", default="", metavar="RUN", help="cancel only this run")


def run(args: argparse.Namespace) -> None:
    agent, sessions = session_args.agent_sessions(args)
    status = session_args.status_of(agent)
    busy = [run.session for run in status.runs] if status else []
    name = args.session or ""
    if not name and not args.id:
        # Pick the newest session that is running in this workspace, never another project's.
        workspaces = ((s, sessions.session(s).get("workspace")) for s in reversed(busy))
        name = next((s for s, path in workspaces if path and within(os.getcwd(), path)), "")
    cancelled = 0
    if busy and (name or args.id):
        with SocketClient(agent.socket) as client:
            client.send(Cancel(id=args.id, session=name))
            client.socket.shutdown(socket.SHUT_WR)
            cancelled = sum(isinstance(event, Done) for event in client.events())
    say(f"cancelled {plural(cancelled, 'run')}" if cancelled else "nothing is running")
