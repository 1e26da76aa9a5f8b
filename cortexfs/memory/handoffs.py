"""Handoffs: where a project's work stands. Each one supersedes the last, and all are kept."""

from collections.abc import Sequence

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host import files
from cortexfs.memory import notes, records
from cortexfs.memory.records import Record
from cortexfs.memory.scope import COMMON, MemoryScope, scope_folder
from cortexfs.memory.search.index import consult, refresh


def revisions(view: MemoryScope) -> list[Record]:
    """Newest first."""
    return consult(view, lambda index: index.records("f.kind = 'handoff'"))


def state_of(record: Record) -> str:
    return "superseded" if record.successor else "archived" if record.archived else record.status


def _open(view: MemoryScope) -> list[Record]:
    return consult(view, lambda index: index.current("handoff", "open"))


def current(view: MemoryScope) -> Record | None:
    """The project's open handoff, else that of `common`."""
    return min(_open(view), key=lambda record: record.project == COMMON, default=None)


def as_body(done: Sequence[str], following: Sequence[str], blocked: Sequence[str]) -> str:
    """What is next stands first, since a small pack may hold only the start."""
    sections = []
    for heading, items in (("Next", following), ("Blocked", blocked), ("Done", done)):
        if lines := ["- " + item.strip().replace("\n", "\n  ") for item in items if item.strip()]:
            sections.append("\n".join([f"## {heading}", *lines]))
    return "\n\n".join(sections)


def sections(body: str) -> dict[str, list[str]]:
    """The items of a body that `as_body` made."""
    found: dict[str, list[str]] = {"done": [], "next": [], "blocked": []}
    for section in f"\n{body}".split("\n## ")[1:]:
        heading, *items = section.strip().split("\n- ")
        if heading.lower() in found:
            found[heading.lower()] = [item.replace("\n  ", "\n") for item in items]
    return found


def write(
    view: MemoryScope, done: Sequence[str], following: Sequence[str], blocked: Sequence[str]
) -> str:
    if not (body := as_body(done, following, blocked)):
        raise invalid("the handoff is empty", "say what is done and what is next")
    records.checked(body, "the handoff")
    home = view.folder()
    with files.locked(scope_folder(view.store, COMMON)):
        earlier = [record for record in _open(view) if record.project == view.project]
        # A record in the repository cannot supersede one outside it.
        for record in earlier:
            if record.home != home and (home == view.repo or not record.declared):
                notes.amend(record, {"status": "closed"})
        ids = [record.id for record in earlier]
        title = " ".join([*following, *done, *blocked][0].split())[:100]
        fields = {"title": title, "status": "open", "supersedes": ids[0] if len(ids) == 1 else ids}
        new = notes.store(view, home, "handoff", body, fields)
    refresh(view)
    return new


def named(view: MemoryScope, ref: str) -> Record:
    """That revision; with no `ref`, the open handoff."""
    record = notes.find(view, ref) if ref else current(view)
    if record is None:
        raise CtxError("ENOENT", "there is no open handoff here", "list the others: ctx handoff ls")
    if record.kind != "handoff":
        raise invalid(f"{ref} is a {record.kind}, not a handoff")
    return record


def close(view: MemoryScope, ref: str = "") -> Record:
    with files.locked(scope_folder(view.store, COMMON)):
        record = named(view, ref)
        if record.successor:
            raise invalid(f"{record.id} is superseded by {record.successor}", "close that one")
        notes.amend(record, {"status": "closed"})
    refresh(view)
    return record
