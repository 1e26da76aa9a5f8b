"""Add a record, and print its id."""

import argparse

from cortexfs.abi.errors import invalid
from cortexfs.memory import lessons, notes
from cortexfs.memory.records import KINDS
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    memory_args.add_text(parser)
    parser.add_argument("--kind", choices=KINDS, help="default: note; a lesson needs review")
    parser.add_argument("--supersedes", default="", metavar="ID", help="the record it replaces")
    memory_args.add_common(parser)
    memory_args.add_space(parser)


def run(args: argparse.Namespace) -> None:
    scope, text = memory_args.scope_of(args), memory_args.text_of(args.text)
    if args.kind != "lesson":
        print(notes.add(scope, text, args.kind or "", args.common, args.supersedes))
    elif args.supersedes:
        raise invalid("only an accepted lesson replaces another", "use: ctx lesson teach")
    else:
        print(lessons.propose(scope, text, (), args.common)[0])
