"""Have a folder of outside documents searched with this project.

Hidden files, what .gitignore ignores, binaries and files that hold a key are skipped.
"""

import argparse

from cortexfs.abi.errors import invalid
from cortexfs.abi.text import plural
from cortexfs.host.console import say, warn
from cortexfs.memory import sources
from cortexfs.memory.search.index import Index, consult
from ctxtool.common import memory_args
from ctxtool.common.output import add_json, show_table


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("add", "ls", "rm"))
    parser.add_argument("directory", nargs="?", metavar="DIR")
    memory_args.add_common(parser)
    memory_args.add_everywhere(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    view = memory_args.view_of(args)
    if args.action == "ls":
        trees = [tree for tree in view.trees() if tree.origin == "source"]
        show_table(args, [{"project": one.project, "directory": one.folder} for one in trees])
    elif not args.directory:
        raise invalid(f"which directory? write: ctx memory source {args.action} DIR")
    elif args.action == "rm":
        sources.remove(view, args.directory)
        consult(view, Index.drop_outside)
    else:
        folder = sources.add(view, args.directory, common=args.common)
        records, skipped = consult(view, lambda index: (index.records(), index.skipped()))
        count = sum(record.file.startswith(f"{folder}/") for record in records)
        say(f"{folder}: {plural(count, 'document')}")
        for path, reason in skipped:
            if path.startswith(f"{folder}/"):
                warn(f"skipped {path}: {reason}")
