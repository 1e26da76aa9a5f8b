"""Print the open handoffs, or an earlier revision.

--json prints one handoff: the newest, unless you name one.
"""

import argparse

from cortexfs.memory import handoffs
from cortexfs.memory.records import line_of
from ctxtool.common import memory_args
from ctxtool.common.printing import show_result


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", default="", metavar="ID", help="default: the open one")
    parser.add_argument("--topic", default="", help="show only this topic")
    memory_args.add_report_flags(parser)


def run(args: argparse.Namespace) -> None:
    scope, objects, texts = memory_args.scope_of(args, everywhere=bool(args.id)), [], []
    for record in handoffs.find(scope, args.id, args.topic):
        (head, text), state = record.read(), handoffs.state_of(record)
        reason = line_of(head, "reason")
        fields = {"status": state, "reason": reason, "text": text}
        objects.append(record.as_json() | fields | handoffs.sections(text))
        labels = ", ".join(
            filter(None, (record.topic, state, reason, record.time[:16], record.author))
        )
        texts.append(f"# Handoff {record.id} ({labels})\n\n{text}")
    show_result(args, objects[0], "\n\n".join(texts))
