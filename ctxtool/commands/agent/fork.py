"""Copy a session, and print the copy's name.

Use the copy to continue from the same point in another direction.
"""

import argparse

from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.stored_sessions import fork
from ctxtool.common import session_args


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    parser.add_argument("new", nargs="?", metavar="NEW", help="the copy's name")


def run(args: argparse.Namespace) -> None:
    print(fork(SessionRef(args.agent, args.session, args.space), args.new or ""))
