"""Undo what the agent's last run changed in this workspace, or in its private copy.

A second undo restores the changes. An apply counts as a run.
"""

import argparse

from cortexfs.host.console import say
from cortexfs.operations.results import Undone
from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.undo import undo
from ctxtool.common import patches, session_args, undo_output
from ctxtool.common.printing import add_json, show_json


def add_options(parser: argparse.ArgumentParser) -> None:
    patches.add_run(parser)
    add_json(parser)
    which = parser.add_mutually_exclusive_group().add_argument
    which("--keep-mine", action="store_true", help="skip the files that you have changed since")
    which("--force", action="store_true", help="undo those files too; a second undo restores them")
    parser.add_argument("--dry-run", action="store_true", help="only show what would be undone")


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add_options(parser)


def _print(result: Undone, dry_run: bool) -> None:
    undo_output.print_files(result)
    if dry_run:
        say(f"would {'finish' if result.was_cut_off else 'undo'} {result.description}")
        return
    again = "; undo again to restore its changes" if result.changes else ""
    verb = "finished" if result.was_cut_off else "undid"
    if result.lost:
        verb = "partly undid"
    say(f"{verb} {result.description}{again}")


def show(ref: SessionRef, args: argparse.Namespace) -> int:
    result = undo(
        ref, run=args.id, keep_mine=args.keep_mine, force=args.force, dry_run=args.dry_run
    )
    if args.json:
        left = [*result.conflicts, *result.older, *(change.path for change in result.uncovered)]
        left += result.spared
        lost = [change.path for change in result.lost]
        rows = list(map(patches.row_of, result.changes))
        show_json({"run": result.run, "changes": rows, "left": left, "lost": lost})
    else:
        _print(result, args.dry_run)
    return 0 if result.is_complete else 1


def run(args: argparse.Namespace) -> int:
    return show(session_args.ref_of(args), args)
