"""Print the folder that holds a session's private copy, to open it in an editor.

What you save there is part of the copy's change. Its git directory and its large ignored folders
are only in the sandbox: `ctx run -s SESSION bash`.
"""

import argparse

from cortexfs.operations.copies import path
from ctxtool.common import session_args

define = session_args.add_session


def run(args: argparse.Namespace) -> None:
    print(path(session_args.ref_of(args)))
