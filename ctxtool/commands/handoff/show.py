"""Print the open handoff, or an earlier revision."""

import argparse

from cortexfs.host.console import say
from cortexfs.memory import handoffs
from ctxtool.common import memory_args
from ctxtool.common.output import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", default="", metavar="ID", help="default: the open one")
    memory_args.add_space(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    record = handoffs.find(memory_args.scope_of(args, everywhere=bool(args.id)), args.id)
    text, state = record.read()[1], handoffs.state_of(record)
    if args.json:
        show_json(record.as_json() | {"status": state, "text": text} | handoffs.sections(text))
    else:
        fields = ", ".join(filter(None, (state, record.time[:16], record.author)))
        say(f"# Handoff {record.id} ({fields})\n\n{text}")
