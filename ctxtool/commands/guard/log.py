"""Show the history of guarded files, with their version numbers.

The oldest event comes first.
"""

import argparse

from cortexfs.memory.records import timestamp
from cortexfs.service.instance import require
from ctxtool.common import guarding
from ctxtool.common.number_args import positive
from ctxtool.common.printing import add_json, show_table


def define(parser: argparse.ArgumentParser) -> None:
    guarding.add_scope(parser)
    parser.add_argument("-n", "--last", type=positive, metavar="N", help="show the last N events")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    with guarding.reading(require()) as db:
        events = db.events(guarding.selected_path(args, db))[-(args.last or 0) :]
    rows = [event._asdict() | {"time": timestamp(int(event.time * 1e9))} for event in events]
    if not args.json:
        for row in rows:
            row |= {"time": f"{row['time'][:19]}Z", "path": guarding.display_path(row["path"])}
    show_table(args, rows)
