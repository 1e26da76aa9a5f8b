"""Turn a conclusion that has waited for its copy into a record, and take that back."""

import os
from contextlib import suppress
from functools import partial

from cortexfs.abi.errors import CtxError
from cortexfs.abi.session_layout import sessions_folder
from cortexfs.host import files
from cortexfs.memory import capture, handoffs, notes, records, waiting
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import refresh
from cortexfs.memory.waiting import Conclusion
from cortexfs.service.instance import Instance


def _scope(instance: Instance, found: Conclusion) -> MemoryScope:
    source = f"session:{found.agent}/{found.session}"
    # A record in the repository would be a change that the user was never shown.
    return MemoryScope(
        instance,
        found.workspace,
        found.space,
        agent=found.agent,
        source=source,
        may_write_repo=False,
    )


def _save_turn(scope: MemoryScope, found: Conclusion, answer: str) -> None:
    folder = f"{os.path.dirname(scope.store)}/{sessions_folder(found.agent)}/{found.session}"
    if os.path.isdir(folder) and capture.is_on(scope):
        writer = capture.SessionCapture(scope, f"{found.agent}/{found.session}")
        writer.remove_run(found.id)
        writer.save_run(found.id, found.said, answer, found.time)


def _store_note(scope: MemoryScope, found: Conclusion) -> None:
    if found.expires and found.expires <= records.timestamp():
        return
    supersedes = found.supersedes
    if supersedes:
        try:
            notes.replaceable(scope, supersedes)
        except CtxError:
            supersedes = ""  # It was replaced or removed while this one waited.
    notes.remember(
        scope, found.text, found.record_kind, found.common, supersedes, found.expires, found.id
    )


def _store(instance: Instance, found: Conclusion) -> None:
    scope = _scope(instance, found)
    if found.kind == "answer":
        _save_turn(scope, found, found.text)
    elif found.kind == "note":
        _store_note(scope, found)
    else:
        parts = handoffs.sections(found.text)
        handoffs.write(scope, parts["done"], parts["next"], parts["blocked"], found.topic, found.id)


def _remove(instance: Instance, found: Conclusion) -> None:
    scope = _scope(instance, found)
    if found.kind == "answer":
        _save_turn(scope, found, "")
    else:
        with suppress(CtxError):  # No record was added if memory had the text already.
            files.remove_if_exists(notes.find(scope, found.id).file)
    refresh(scope)


def release(instance: Instance, copy: str) -> None:
    """Store what was concluded in a private copy, whose work has been taken."""
    waiting.take(instance, copy, partial(_store, instance))


def withdraw(instance: Instance, copy: str) -> None:
    """Remove what the last `release` stored, since that apply was undone."""
    waiting.put_back(instance, copy, partial(_remove, instance))
