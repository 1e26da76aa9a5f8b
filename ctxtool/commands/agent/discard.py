"""Drop the changes and the commits in a session's private copy.

The session stays. Its next run starts from a new copy of the real tree.
"""

import argparse

from cortexfs.host.console import say
from cortexfs.operations.copies import discard
from cortexfs.operations.sessions import SessionRef
from ctxtool.common import session_args

define = session_args.add_session


def show(ref: SessionRef, args: argparse.Namespace) -> None:
    say(f"discarded the copy of {ref.agent}/{discard(ref)}")


def run(args: argparse.Namespace) -> None:
    show(session_args.ref_of(args), args)
