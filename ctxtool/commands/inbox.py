"""List the tasks, lessons and messages that wait for you."""

import argparse

from cortexfs.host.console import warn
from cortexfs.operations.inbox import inbox
from ctxtool.common import memory_args

_COLUMNS = ("kind", "id", "from", "text", "command")

define = memory_args.add_report_flags


def run(args: argparse.Namespace) -> None:
    found = inbox(args.space or "")
    for warning in found.warnings:
        warn(warning)
    rows = [dict(zip(_COLUMNS, item, strict=True)) for item in found.items]
    memory_args.show_rows(args, rows, "kind", "from", "command", "text")
