"""List the current records of this project and common, newest first."""

import argparse

from cortexfs.memory.records import KINDS
from cortexfs.memory.search.index import consult
from ctxtool.common import memory_args
from ctxtool.common.output import add_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kind", choices=(*KINDS, "document"), help="only those of this kind")
    parser.add_argument("--history", action="store_true", help="also those that are not current")
    memory_args.add_everywhere(parser)
    memory_args.add_space(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    found = consult(memory_args.view_of(args), lambda index: index.records())
    rows = [
        record.facts() | {"marks": record.marks}
        for record in found
        if args.kind in (None, record.kind) and (args.history or not record.marks)
    ]
    marks = ["marks"] if args.history else []
    memory_args.show_rows(args, rows, "id", "kind", "project", "time", *marks, "title")
