"""Stop guarding files or folders.

The files and their stored versions are kept.
"""

import argparse

from cortexfs.guard import actions
from cortexfs.service.instance import require
from ctxtool.common import guarding


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a guarded file or folder")
    parser.add_argument("--purge", action="store_true", help="also erase their versions and log")


def run(args: argparse.Namespace) -> None:
    with guarding.changing(require()) as db:
        for path in dict.fromkeys([guarding.guarded_path(db, word) for word in args.paths]):
            actions.remove(db, path, purge=args.purge)
