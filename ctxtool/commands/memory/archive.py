"""Move records to the archive, where searches still find them."""

import argparse

from cortexfs.host.console import say
from cortexfs.memory import notes
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="a record's id, file name or path")
    memory_args.add_space(parser)


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args, everywhere=True)
    for file in [notes.find(scope, ref).file for ref in args.ids]:
        say(notes.archive(scope, file))
