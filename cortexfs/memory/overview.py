"""state.md: what is current in a store, for a person to read. It is never searched."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from cortexfs.abi.errors import CtxError
from cortexfs.host import files
from cortexfs.memory.records import STATE

if TYPE_CHECKING:
    from cortexfs.memory.search.index import Index

_MAX_LISTED = 40
_SECTIONS = (
    ("Open handoff", "handoff", "open"),
    ("Lessons", "lesson", "accepted"),
    ("Knowledge", "knowledge", ""),
    ("Notes", "note", ""),
)


def _lines(index: "Index", scopes: str) -> Iterator[str]:
    for heading, kind, status in _SECTIONS:
        if found := index.current(kind, status, scopes, _MAX_LISTED + 1):
            yield f"\n### {heading}\n"
            yield from (f"- {one.title} [{one.id}]" for one in found[:_MAX_LISTED])
            if len(found) > _MAX_LISTED:
                yield "- Older ones are left out; `ctx memory ls` has them all."


def publish(index: "Index", store: str) -> None:
    query = """SELECT project, group_concat(s.key) FROM scope s JOIN tree t ON t.key = s.tree
        WHERE store = ? AND origin IN ('store', 'repo') GROUP BY project"""
    lines = ["# What is current\n\nDerived from the records; an edit here is overwritten."]
    for project, scopes in index.db.execute(query, (os.fsencode(store),)).fetchall():
        if listed := list(_lines(index, scopes)):
            lines += [f"\n## {project}", *listed]
    text = "\n".join(lines) + "\n"
    with suppress(OSError, CtxError):  # A space may be ours only to read.
        if files.read_text(f"{store}/{STATE}") != text:
            files.write(f"{store}/{STATE}", text, durable=False)
