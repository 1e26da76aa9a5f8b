"""Print the folder that holds a session's private copy, to open it in an editor.

What you save there is part of the copy's change. Its git directory and its large ignored folders
are only in the sandbox: `ctx run -s SESSION bash`.
"""

import argparse

from cortexfs.operations.copies import path
from ctxtool.common import session_args


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    summary = "the copy of this further repository"
    parser.add_argument("--repository", default="", metavar="DIR", help=summary)


def run(args: argparse.Namespace) -> None:
    print(path(session_args.ref_of(args), args.repository))
