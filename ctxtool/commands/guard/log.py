"""Show what happened to guarded files, oldest first, with the numbers of their versions."""

import argparse

from cortexfs.memory.records import moment
from cortexfs.service.instance import require
from ctxtool.commands.guard import _shared
from ctxtool.common.memory_args import positive
from ctxtool.common.output import add_json, show_table


def define(parser: argparse.ArgumentParser) -> None:
    _shared.add_scope(parser)
    parser.add_argument("-n", "--last", type=positive, metavar="N", help="only the last N")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    with _shared.reading(require()) as kept:
        events = kept.events(_shared.scope(args, kept))[-(args.last or 0) :]
    rows = [event._asdict() | {"time": moment(int(event.time * 1e9))} for event in events]
    if not args.json:
        rows = [r | {"time": f"{r['time'][:19]}Z", "path": _shared.shown(r["path"])} for r in rows]
    show_table(args, rows)
