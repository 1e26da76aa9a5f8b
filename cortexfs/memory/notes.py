"""Finding, adding and archiving records."""

import os

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host import files
from cortexfs.memory import records
from cortexfs.memory.records import ARCHIVE, KINDS, Fields, Record
from cortexfs.memory.scope import COMMON, MemoryScope, scope_folder
from cortexfs.memory.search.index import Index, consult, refresh


def _named(index: Index, ref: str) -> list[Record]:
    ref = records.storable(ref)
    stem = ref.removesuffix(".md")
    found = index.records("(f.id IN (?, ?) OR f.name = ?)", ref, stem, os.path.basename(stem))
    paths = (os.path.abspath(ref), f"{index.view.store}/{ref}", f"{index.view.instance.root}/{ref}")
    exact = [one for one in found if one.file in paths] or [o for o in found if o.id in (ref, stem)]
    return exact or [one for one in found if "/" not in ref]


def find(view: MemoryScope, ref: str) -> Record:
    """The record with that id, file name or path."""
    with_sessions = ref.startswith("session:") and not view.agent
    found = consult(view, lambda index: _named(index, ref), with_sessions=with_sessions)
    if not found:
        raise CtxError("ENOENT", f"there is no record {ref[:200]}", "look for it by a search")
    # The same id twice is a copy: a reviewed lesson and its original, or a file in two projects.
    project = view.project
    found.sort(key=lambda r: (r.project != project, r.origin != "store", r.archived))
    if len({one.id for one in found}) > 1:
        ids = ", ".join(sorted({one.id for one in found})[:5])
        raise invalid(f"several records are called {ref}", f"name one of: {ids}")
    return found[0]


def store(view: MemoryScope, home: str, kind: str, body: str, fields: Fields | None = None) -> str:
    """Write a new record below `home`, and return its id."""
    head = {"id": records.new_id(), "kind": kind, "time": records.moment(), "author": view.author}
    head |= {"source": view.source or "command"} | (fields or {})
    files.write(f"{home}/{kind}/{head['id']}.md", records.render(head, body))
    return head["id"]


def amend(record: Record, changes: Fields) -> None:
    fields, body = record.read()
    files.write(record.file, records.render(fields | changes, body))


def home_after(view: MemoryScope, old: Record) -> str:
    """A new version goes beside the old, so that whoever saw that one sees this one."""
    barred = old.origin == "repo" and not view.may_write_repo
    return view.folder(private=True) if barred else old.home


def _replaceable(view: MemoryScope, ref: str) -> Record:
    old = find(view, ref)
    if old.kind in ("lesson", "preferences") and view.agent:
        raise CtxError("EACCES", f"an agent may not replace {old.id}", "use lesson.propose")
    if old.kind not in KINDS or old.kind == "lesson":
        remedy = (
            "ctx lesson teach --supersedes ID TEXT" if old.kind == "lesson" else "edit its file"
        )
        raise invalid(f"a note cannot supersede {old.id}, which is of kind {old.kind}", remedy)
    if old.space != view.space:
        raise invalid(f"{old.id} belongs to the space {old.space}", "name that space")
    if old.successor:
        cause = f"{old.id} is already superseded by {old.successor}"
        raise invalid(cause, f"supersede {old.successor} instead")
    return old


def add(
    view: MemoryScope, text: str, kind: str = "", common: bool = False, supersedes: str = ""
) -> str:
    text = records.checked(text, "the text")
    if not supersedes:
        new = store(view, view.folder(common=common), kind or "note", text)
        refresh(view)
        return new
    home = scope_folder(view.store, COMMON)
    with files.locked(home):  # Of two that replace one record at once, the second is told.
        old = _replaceable(view, supersedes)
        home = home if common and old.declared else home_after(view, old)
        new = store(view, home, kind or old.kind, text, {"supersedes": old.id})
    refresh(view)
    return new


def archive(view: MemoryScope, ref: str) -> str:
    """Returns the record's new path."""
    record = find(view, ref)
    if record.archived:
        return record.file
    if record.kind not in KINDS:
        raise invalid(f"{record.id} is of kind {record.kind}, which cannot be archived")
    inside = record.file.startswith(f"{record.home}/")
    path = os.path.relpath(record.file, record.home if inside else view.store)
    target = f"{record.home}/{ARCHIVE}/{path}"
    with files.locked(f"{record.home}/{ARCHIVE}"):
        if os.path.lexists(target):
            stem, suffix = os.path.splitext(target)
            target = f"{stem}-{records.new_id()}{suffix}"
        files.move(record.file, target)
    refresh(view)
    return target
