"""List lessons, newest first.

`ctx memory show ID` shows a lesson's evidence and history.
"""

import argparse

from cortexfs.memory import lessons
from cortexfs.memory.lesson_list import list_lessons
from cortexfs.memory.records import list_of
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    summary = "list only lessons with this status"
    parser.add_argument("--status", choices=(*lessons.STATUSES, "superseded"), help=summary)
    memory_args.add_report_flags(parser, all_projects=True)


def run(args: argparse.Namespace) -> None:
    rows = []
    for record in list_lessons(memory_args.scope_of(args)):
        status = "superseded" if record.successor else record.status
        if args.status in (None, status):
            fields, text = record.read()
            lists = {key: list_of(fields, key) for key in ("evidence", "history")}
            rows.append(record.as_json() | {"status": status, "text": text} | lists)
    memory_args.show_rows(args, rows, "id", "status", "project", "text")
