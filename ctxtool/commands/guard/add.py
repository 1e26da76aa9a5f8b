"""Guard files or folders, and return once they are watched.

What a file holds now becomes its good version. This also resumes a guard that stood down.
"""

import argparse
import os

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.guard import operations, rules
from cortexfs.host.console import warn
from cortexfs.service.instance import require
from ctxtool.commands.guard import _shared
from ctxtool.common.memory_args import directory


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a file, or a folder of them")
    parser.add_argument(
        "--auto", action="store_true", help="the project's AGENTS.md, .mcp.json and their like"
    )


def run(args: argparse.Namespace) -> None:
    if not args.paths and not args.auto:
        raise invalid("ctx guard add: name what to guard", "give a PATH, or --auto for the usual")
    instance, here, added = require(), directory(), []
    paths = [rules.absolute(word) for word in args.paths]
    for word, path in zip(args.paths, paths, strict=True):
        if not os.path.lexists(path):
            remedy = "check the name; one that was guarded comes back with: ctx guard restore"
            raise CtxError("ENOENT", f"there is no file {word}", remedy)
    if args.auto:
        root = rules.project_at(here)
        for path in (one for folder in dict.fromkeys([root, here]) for one in rules.usual(folder)):
            if cause := operations.gaps(path).get(path):
                warn(f"left out: {cause}")
            else:
                paths.append(path)
        if not paths:
            cause = f"{root} has no AGENTS.md, CLAUDE.md or any of their like"
            raise CtxError("ENOENT", cause, "name the files: ctx guard add PATH")
    with _shared.changing(instance) as kept:
        for path in paths:
            added += operations.add(instance, kept, path, rules.root_of(path, here))
    _shared.announce(added)
