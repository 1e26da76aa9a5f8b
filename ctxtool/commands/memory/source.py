"""Add, list or remove folders of documents that searches include.

Searches skip hidden files, files that .gitignore ignores, binaries, and files that hold a key.
"""

import argparse

from cortexfs.abi.errors import invalid
from cortexfs.abi.text import plural
from cortexfs.host.console import say, warn
from cortexfs.memory import sources
from cortexfs.memory.search.index import Index, with_index
from ctxtool.common import memory_args
from ctxtool.common.printing import add_json, show_table


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("add", "ls", "rm"), help="what to do")
    parser.add_argument("directory", nargs="?", metavar="DIR", help="the folder, for add and rm")
    memory_args.add_common(parser)
    memory_args.add_all_projects(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args)
    if args.action == "ls":
        trees = [tree for tree in scope.trees() if tree.origin == "source"]
        show_table(args, [{"project": tree.project, "directory": tree.folder} for tree in trees])
    elif not args.directory:
        raise invalid(f"which directory? write: ctx memory source {args.action} DIR")
    elif args.action == "rm":
        sources.remove(scope, args.directory)
        with_index(scope, Index.drop_outside)
    else:
        folder = sources.add(scope, args.directory, common=args.common)
        records, skipped = with_index(scope, lambda index: (index.records(), index.skipped()))
        count = sum(record.file.startswith(f"{folder}/") for record in records)
        say(f"{folder}: {plural(count, 'document')}")
        for path, reason in skipped:
            if path.startswith(f"{folder}/"):
                warn(f"skipped {path}: {reason}")
