"""Show what the agent's last run changed in this workspace.

The patch covers changes made through any tool or command.
"""

import argparse

from ctxtool.commands.agent import _changes

run = _changes.show_diff


def define(parser: argparse.ArgumentParser) -> None:
    _changes.add_run(parser)
    parser.add_argument("--stat", action="store_true", help="list only the changed files")
