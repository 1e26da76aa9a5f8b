"""Undo what the agent's last run changed in this workspace.

A second undo restores the changes.
"""

import argparse

from ctxtool.commands.agent import _changes

run = _changes.undo_run


def define(parser: argparse.ArgumentParser) -> None:
    _changes.add_run(parser)
    which = parser.add_mutually_exclusive_group().add_argument
    which("--keep-mine", action="store_true", help="skip the files that you have changed since")
    which("--force", action="store_true", help="undo those files too; a second undo restores them")
    parser.add_argument("--dry-run", action="store_true", help="only show what would be undone")
