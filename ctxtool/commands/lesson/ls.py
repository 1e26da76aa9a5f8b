"""List lessons, newest first.

`ctx memory show ID` shows a lesson's evidence and history.
"""

import argparse

from cortexfs.memory import lessons
from cortexfs.memory.records import list_of
from ctxtool.common import memory_args
from ctxtool.common.output import add_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--status",
        choices=(*lessons.STATUSES, "superseded"),
        help="list only lessons with this status",
    )
    memory_args.add_all_projects(parser)
    memory_args.add_space(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    rows = []
    for record in lessons.list_lessons(memory_args.scope_of(args)):
        status = "superseded" if record.successor else record.status
        if args.status in (None, status):
            fields, text = record.read()
            lists = {key: list_of(fields, key) for key in ("evidence", "history")}
            rows.append(record.as_json() | {"status": status, "text": text} | lists)
    memory_args.show_rows(args, rows, "id", "status", "project", "text")
