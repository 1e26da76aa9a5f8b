"""Merge your newer work into a session's private copy.

The copy gets your files as they are now, and your commits beneath the agent's. Conflicts are left
in it, and the agent is told of them with its next message. The status is 1 if there are any.
"""

import argparse

from cortexfs.host.console import say, warn
from cortexfs.operations.copies import sync
from cortexfs.operations.results import names, with_reasons
from cortexfs.operations.sessions import SessionRef
from ctxtool.commands.agent import _patches
from ctxtool.common import session_args
from ctxtool.common.printing import add_json, show_json

add_options = add_json


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add_options(parser)


def show(ref: SessionRef, args: argparse.Namespace) -> int:
    result = sync(ref)
    with_files = [change for change in result.changes if change.has_file]
    if args.json:
        rows = list(map(_patches.row_of, with_files))
        show_json({"changes": rows, "conflicts": result.conflicts, "kept": result.kept})
        return int(bool(result.conflicts))
    _patches.print_list(with_files, result.marked)
    if result.kept:
        warn(f"ignored by git, and kept as the agent has changed them: {names(result.kept)}")
    say(f"synced the copy of {ref.agent}/{result.session}")
    if result.conflicts:
        warn(f"conflicts are left in the copy: {with_reasons(result.conflicts)}")
        warn("the agent is told of them with its next message; apply once they are resolved")
    return int(bool(result.conflicts))


def run(args: argparse.Namespace) -> int:
    return show(session_args.ref_of(args), args)
