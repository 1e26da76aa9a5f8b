"""Print the open handoff, or an earlier revision."""

import argparse

from cortexfs.memory import handoffs
from ctxtool.common import memory_args
from ctxtool.common.output import show_result


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", default="", metavar="ID", help="default: the open one")
    memory_args.add_report_flags(parser)


def run(args: argparse.Namespace) -> None:
    record = handoffs.find(memory_args.scope_of(args, everywhere=bool(args.id)), args.id)
    text, state = record.read()[1], handoffs.state_of(record)
    fields = record.as_json() | {"status": state, "text": text} | handoffs.sections(text)
    labels = ", ".join(filter(None, (state, record.time[:16], record.author)))
    show_result(args, fields, f"# Handoff {record.id} ({labels})\n\n{text}")
