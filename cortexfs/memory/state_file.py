"""Write state.md, a summary of a store's current records for the user to read.

The file is derived from the records, and is never searched.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.host import files
from cortexfs.memory.records import STATE, Record

MAX_LISTED = 40
# Each section's heading, and the kind and status of the records that it lists.
SECTIONS = (
    ("Open handoff", "handoff", "open"),
    ("Lessons", "lesson", "accepted"),
    ("Knowledge", "knowledge", ""),
    ("Notes", "note", ""),
)


def _lines(sections: Mapping[str, list[Record]]) -> Iterator[str]:
    for heading, records in sections.items():
        if records:
            yield f"\n### {heading}\n"
            yield from (f"- {record.title} [{record.id}]" for record in records[:MAX_LISTED])
            if len(records) > MAX_LISTED:
                yield "- Older ones are left out; `ctx memory ls` has them all."


def publish(store: str, projects: Mapping[str, Mapping[str, list[Record]]]) -> None:
    """Rewrite a store's state.md, given each project's records by section heading."""
    lines = ["# What is current\n\nDerived from the records; an edit here is overwritten."]
    for project, sections in projects.items():
        if listed := list(_lines(sections)):
            lines += [f"\n## {project}", *listed]
    text = "\n".join(lines) + "\n"
    with suppress(OSError, CtxError):  # A shared space may be read-only for this user.
        if files.read_text(f"{store}/{STATE}") != text:
            files.write(f"{store}/{STATE}", text, durable=False)
