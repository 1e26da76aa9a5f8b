"""Merge your newer work into a session's private copy.

The copy gets your files as they are now, and your commits beneath the agent's. Conflicts are left
in it, and the agent is told of them with its next message. The status is 1 if there are any.
"""

import argparse

from cortexfs.operations.copies import sync
from cortexfs.operations.sessions import SessionRef
from ctxtool.common import patches, session_args
from ctxtool.common.printing import add_json

add_options = add_json


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add_options(parser)


def show(ref: SessionRef, args: argparse.Namespace) -> int:
    return patches.show_sync(ref.agent, sync(ref), args.json)


def run(args: argparse.Namespace) -> int:
    return show(session_args.ref_of(args), args)
