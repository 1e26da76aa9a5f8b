"""Stop guarding files or folders. They stay as they are, and so do their versions."""

import argparse

from cortexfs.guard import operations
from cortexfs.service.instance import require
from ctxtool.commands.guard import _shared


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, or all below a folder")
    parser.add_argument("--purge", action="store_true", help="erase their versions and log too")


def run(args: argparse.Namespace) -> None:
    with _shared.changing(require()) as kept:
        for path in dict.fromkeys([_shared.known(kept, word) for word in args.paths]):
            operations.remove(kept, path, purge=args.purge)
