"""Guard files or folders, and return once they are watched.

A file's current content becomes its good version. This also resumes guarding a file that you
deleted twice (the state `stood-down`).
"""

import argparse

from cortexfs.abi.errors import invalid
from ctxtool.common import guarding


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a file or folder to guard")
    parser.add_argument("--auto", action="store_true", help="guard AGENTS.md and similar files")


def run(args: argparse.Namespace) -> None:
    if not args.paths and not args.auto:
        raise invalid("ctx guard add: name what to guard", "give a PATH, or --auto for the usual")
    guarding.guard_paths(args.paths, auto=args.auto)
