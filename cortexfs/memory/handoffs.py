"""Handoffs, which record the state of a project's work for whoever continues it.

Each handoff supersedes the one before, and all of them are kept.
"""

from collections.abc import Sequence

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host import files
from cortexfs.memory import notes, records
from cortexfs.memory.records import Record
from cortexfs.memory.scope import COMMON, MemoryScope, scope_folder
from cortexfs.memory.search.index import refresh, with_index


def revisions(scope: MemoryScope) -> list[Record]:
    """Return all handoffs in the scope, newest first."""
    return with_index(scope, lambda index: index.records("f.kind = 'handoff'"))


def state_of(record: Record) -> str:
    return "superseded" if record.successor else "archived" if record.archived else record.status


def _open_handoffs(scope: MemoryScope) -> list[Record]:
    return with_index(scope, lambda index: index.current("handoff", "open"))


def current(scope: MemoryScope) -> Record | None:
    """Return the project's open handoff, or else that of `common`."""
    return min(_open_handoffs(scope), key=lambda record: record.project == COMMON, default=None)


def as_body(done: Sequence[str], next_steps: Sequence[str], blocked: Sequence[str]) -> str:
    """Format a handoff. The next steps come first, since a small memory pack may cut it short."""
    sections = []
    for heading, items in (("Next", next_steps), ("Blocked", blocked), ("Done", done)):
        if lines := ["- " + item.strip().replace("\n", "\n  ") for item in items if item.strip()]:
            sections.append("\n".join([f"## {heading}", *lines]))
    return "\n\n".join(sections)


def sections(body: str) -> dict[str, list[str]]:
    """Parse a body that `as_body` made, and return the items of each section."""
    found: dict[str, list[str]] = {"done": [], "next": [], "blocked": []}
    for section in f"\n{body}".split("\n## ")[1:]:
        heading, *items = section.strip().split("\n- ")
        if heading.lower() in found:
            found[heading.lower()] = [item.replace("\n  ", "\n") for item in items]
    return found


def write(
    scope: MemoryScope, done: Sequence[str], next_steps: Sequence[str], blocked: Sequence[str]
) -> str:
    """Store a handoff that supersedes the project's open ones, and return its id."""
    if not (body := as_body(done, next_steps, blocked)):
        raise invalid("the handoff is empty", "say what is done and what is next")
    records.checked(body, "the handoff")
    home = scope.folder()
    with files.locked(scope_folder(scope.store, COMMON)):
        earlier = [record for record in _open_handoffs(scope) if record.project == scope.project]
        # A record in the repository cannot supersede one outside it.
        for record in earlier:
            if record.home != home and (home == scope.repo or not record.declared):
                notes.amend(record, {"status": "closed"})
        ids = [record.id for record in earlier]
        title = " ".join([*next_steps, *done, *blocked][0].split())[:100]
        fields = {"title": title, "status": "open", "supersedes": ids[0] if len(ids) == 1 else ids}
        new = notes.store(scope, home, "handoff", body, fields)
    refresh(scope)
    return new


def find(scope: MemoryScope, ref: str) -> Record:
    """Return the handoff that `ref` names, or the open handoff if `ref` is empty."""
    record = notes.find(scope, ref) if ref else current(scope)
    if record is None:
        raise CtxError("ENOENT", "there is no open handoff here", "list the others: ctx handoff ls")
    if record.kind != "handoff":
        raise invalid(f"{ref} is a {record.kind}, not a handoff")
    return record


def close(scope: MemoryScope, ref: str = "") -> Record:
    with files.locked(scope_folder(scope.store, COMMON)):
        record = find(scope, ref)
        if record.successor:
            raise invalid(f"{record.id} is superseded by {record.successor}", "close that one")
        notes.amend(record, {"status": "closed"})
    refresh(scope)
    return record
