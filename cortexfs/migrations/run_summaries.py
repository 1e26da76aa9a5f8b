"""Give each run of a stored session its record.

Format 1 had only a run's events, with some facts in their sentences, and `context/effects.jsonl`.
It did not store a run's kind, parent or group, so those stay empty.
"""

import errno
import os
import re
import sys
from contextlib import suppress

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.events import ApprovalRequest, Event, Notice
from cortexfs.agents.sessions.run_records import RUNS, TASK_CHARACTERS, RunRecord, sum_up
from cortexfs.agents.sessions.session import DAMAGE, EVENTS, Session
from cortexfs.agents.sessions.storage import DiskFiles
from cortexfs.migrations import stored_tree
from cortexfs.service.instance import Instance

_SESSIONS = (
    "home/*/agent/*/session/*",
    "home/*/chat/session/*",
    "shared/*/agent/*/session/*",
    "shared/*/chat/session/*",
)
_EFFECTS = "context/effects.jsonl"
_ENDING = re.compile(r"the command (?:exited with status (\d+)|was killed by signal (\d+) .*)")


class _Effects(msgspec.Struct):
    run: str
    files: int = 0
    refused: list[str] = []


def _read_sentences(record: RunRecord, events: list[Event]) -> None:
    if ending := _ENDING.fullmatch(record.error):
        record.kind = "command"
        record.exit_status = int(ending[1]) if ending[1] else 128 + int(ending[2])
    is_blocked = record.error == "the run waits for an approval"
    for event in events:
        if isinstance(event, Notice) and event.text == "the check passed":
            record.check = "passed"
        elif isinstance(event, Notice) and event.text == "the check failed":
            record.check = "failed"
        elif isinstance(event, ApprovalRequest) and is_blocked:
            record.status, record.question = "blocked", event


def _records(session: Session, *, has_context: bool) -> list[RunRecord]:
    events: dict[str, list[Event]] = {}
    for event in (journal := session.events()):
        events.setdefault(event.run, []).append(event)
    records = {record.id: record for record in sum_up(journal)}
    copy = session.settings().copy if has_context else ""
    for record in records.values():
        record.copy = copy or None
        _read_sentences(record, events[record.id])
    for _, message in session.messages()[0]:
        if message.role == "user" and not message.name and (found := records.get(message.run)):
            found.task = found.task or message.content[:TASK_CHARACTERS]
    if has_context:
        for line in session.files.read(_EFFECTS).splitlines():
            with suppress(*DAMAGE, KeyError):
                effects = msgspec.json.decode(line, type=_Effects)
                records[effects.run].files = effects.files
                records[effects.run].refused = effects.refused
    # A run that a crash cut off keeps its status, `unfinished`: its events do not hold its task.
    return list(records.values())


def _convert(instance: Instance, folder: str) -> None:
    has_context = not os.path.islink(f"{folder}/context")
    before = os.stat(folder)
    if not os.path.lexists(f"{folder}/{RUNS}"):
        records = _records(Session("", DiskFiles(folder)), has_context=has_context)
        data = b"".join(map(frames.line, records))
        stored_tree.rewrite(instance, f"{folder}/{RUNS}", data, like=f"{folder}/{EVENTS}")
        # The order of sessions rests on the folder's time.
        os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))
    if has_context:
        for name in (_EFFECTS, "context/refused.json"):
            with suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(f"{folder}/{name}")


def migrate(instance: Instance) -> None:
    for pattern in _SESSIONS:
        for journal in stored_tree.find_files(instance, f"{pattern}/{EVENTS}"):
            try:
                _convert(instance, os.path.dirname(journal))
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                print(f"{journal} gets no records: {error.strerror}", file=sys.stderr)
