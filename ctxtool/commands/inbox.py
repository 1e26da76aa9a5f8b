"""List candidate lessons, unread messages and finished jobs."""

import argparse
import shlex
from collections.abc import Iterator

from cortexfs.inbox import jobs, messages
from cortexfs.memory import lessons
from cortexfs.memory.scope import MemoryScope
from ctxtool.common import memory_args

_COLUMNS = ("kind", "id", "from", "text", "command")


define = memory_args.add_report_flags


def _waiting(scope: MemoryScope) -> Iterator[tuple[str, str, str, str, str]]:
    for record in lessons.list_lessons(scope):
        if record.status == "candidate" and not record.successor:
            yield "lesson", record.id, record.project, record.read()[1], "ctx memory show"
    for message in messages.list_messages(scope.store, messages.own_mailboxes(scope)):
        yield "message", message.id, message.sender, message.text, "ctx msg read"
    for job in () if scope.space else jobs.list_jobs(scope.instance):
        if job.unseen:
            yield "job", job.id, job.agent, f"{job.state}: {job.read()[1]}", "ctx job show"


def run(args: argparse.Namespace) -> None:
    space = f" --space {args.space}" if args.space else ""
    rows = [
        dict(zip(_COLUMNS, (*item, f"{command} {shlex.quote(item[1])}{space}"), strict=True))
        for *item, command in _waiting(memory_args.scope_of(args, everywhere=True))
    ]
    memory_args.show_rows(args, rows, "kind", "from", "command", "text")
