"""List the lessons, messages, jobs and copies that wait for you."""

import argparse
import shlex
from collections.abc import Iterator

from cortexfs.abi.errors import CtxError, explain
from cortexfs.copies.store import all_copies
from cortexfs.host.console import warn
from cortexfs.inbox import jobs, mail
from cortexfs.memory import lessons
from cortexfs.memory.records import Record
from cortexfs.memory.scope import MemoryScope
from cortexfs.operations.copies import describe
from cortexfs.service.instance import require
from ctxtool.common import memory_args

_COLUMNS = ("kind", "id", "from", "text", "command")


define = memory_args.add_report_flags


def _lessons(scope: MemoryScope) -> list[Record]:
    """Their index cannot be updated on a full disk, when the user most needs to see the copies."""
    try:
        return lessons.list_lessons(scope)
    except (CtxError, OSError) as error:
        warn(f"lessons are not listed: {explain(error).cause}")
        return []


def _waiting(scope: MemoryScope) -> Iterator[tuple[str, str, str, str, str]]:
    for record in _lessons(scope):
        if record.status == "candidate" and not record.successor:
            yield "lesson", record.id, record.project, record.read()[1], "ctx memory show"
    for message in mail.list_messages(scope.store, mail.own_mailboxes(scope)):
        yield "message", message.id, message.sender, message.text, "ctx msg read"
    for job in () if scope.space else jobs.list_jobs(scope.instance):
        if job.unseen or job.state == "blocked":
            yield "job", job.id, job.agent, f"{job.state}: {job.read()[1]}", "ctx job show"


def run(args: argparse.Namespace) -> None:
    space = f" --space {args.space}" if args.space else ""
    rows = [
        dict(zip(_COLUMNS, (*item, f"{command} {shlex.quote(item[1])}{space}"), strict=True))
        for *item, command in _waiting(memory_args.scope_of(args, everywhere=True))
    ]
    for copy in () if args.space else all_copies(require()):
        if not copy.is_temp and (waiting := describe(copy)):
            item = "copy", copy.session, copy.agent, f"{waiting}, of {copy.workspace}"
            rows.append(dict(zip(_COLUMNS, (*item, copy.command("diff")), strict=True)))
    memory_args.show_rows(args, rows, "kind", "from", "command", "text")
