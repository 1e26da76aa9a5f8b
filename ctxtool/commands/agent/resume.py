"""Replay a session's events, and follow a live run to its end."""

import argparse
import socket
import sys

from cortexfs.abi.events import ApprovalRequest, Done
from cortexfs.abi.requests import Resume
from cortexfs.abi.transcript import Transcript
from cortexfs.client.socket import SocketClient
from ctxtool.common import session_args
from ctxtool.common.printing import add_json
from ctxtool.repl.follower import ask_user, print_plainly


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    session_args.add_session(parser)
    add("--after", type=int, default=0, metavar="SEQ", help="start after this event")
    add("-v", dest="verbose", action="store_true", help="show calls and usage")
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    agent, session = session_args.session_to_read(args)
    transcript = Transcript(sys.stdout.isatty(), sys.stderr.isatty() or args.verbose)
    transcript.as_json = args.json
    last = session.last_event()
    # A live run may ask for approval, so our side of the socket must then stay open.
    live_from = last.seq if last and not isinstance(last, Done) and sys.stdin.isatty() else 0
    with SocketClient(agent.socket) as client:
        client.send(
            session_args.for_session(
                Resume(after=args.after, answers=bool(live_from)), args, session.name
            )
        )
        if not live_from:
            client.socket.shutdown(socket.SHUT_WR)
        for event in client.events():
            print_plainly(transcript, event)
            is_new = live_from and not 0 < event.seq < live_from
            if is_new and isinstance(event, ApprovalRequest):
                if answer := ask_user(event, client):
                    client.send(answer)
            elif is_new and isinstance(event, Done):
                break
    return transcript.status
