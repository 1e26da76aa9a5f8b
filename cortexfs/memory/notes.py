"""Find, add, amend and archive records."""

import os

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host import files
from cortexfs.memory import records
from cortexfs.memory.records import ARCHIVE, KINDS, Fields, Record
from cortexfs.memory.scope import COMMON, MemoryScope, scope_folder
from cortexfs.memory.search.index import Index, refresh, with_index


def _matching(index: Index, ref: str) -> list[Record]:
    ref = records.storable(ref)
    stem = ref.removesuffix(".md")
    found = index.records("(f.id IN (?, ?) OR f.name = ?)", ref, stem, os.path.basename(stem))
    scope = index.memory_scope
    paths = os.path.abspath(ref), f"{scope.store}/{ref}", f"{scope.instance.root}/{ref}"
    exact = [record for record in found if record.file in paths]
    exact = exact or [record for record in found if record.id in (ref, stem)]
    return exact or [record for record in found if "/" not in ref]


def find(scope: MemoryScope, ref: str) -> Record:
    """Return the record with that id, file name or path."""
    with_sessions = ref.startswith("session:") and not scope.agent
    found = with_index(scope, lambda index: _matching(index, ref), with_sessions=with_sessions)
    if not found:
        raise CtxError("ENOENT", f"there is no record {ref[:200]}", "look for it by a search")
    # Records with one id are copies: a reviewed lesson and its original, or a file in two projects.
    project = scope.project
    found.sort(key=lambda r: (r.project != project, r.origin != "store", r.archived))
    if len({record.id for record in found}) > 1:
        ids = ", ".join(sorted({record.id for record in found})[:5])
        raise invalid(f"several records are called {ref}", f"name one of: {ids}")
    return found[0]


def store(scope: MemoryScope, home: str, kind: str, body: str, fields: Fields | None = None) -> str:
    """Write a new record below `home`, and return its id."""
    head = {"id": records.new_id(), "kind": kind, "time": records.timestamp()}
    head |= {"author": scope.author, "source": scope.source or "command"} | (fields or {})
    files.write(f"{home}/{kind}/{head['id']}.md", records.render(head, body))
    return head["id"]


def amend(record: Record, changes: Fields) -> None:
    fields, body = record.read()
    files.write(record.file, records.render(fields | changes, body))


def home_after(scope: MemoryScope, old: Record) -> str:
    """Return the folder for a new version of `old`.

    It goes beside the old version where possible, so that whoever saw that one also sees this one.
    """
    read_only = old.origin == "repo" and not scope.may_write_repo
    return scope.folder(private=True) if read_only else old.home


def _replaceable(scope: MemoryScope, ref: str) -> Record:
    """Return the record that `ref` names, or raise if a note may not supersede it."""
    old = find(scope, ref)
    if old.kind in ("lesson", "preferences") and scope.agent:
        raise CtxError("EACCES", f"an agent may not replace {old.id}", "use lesson.propose")
    if old.kind not in KINDS or old.kind == "lesson":
        teach = "ctx lesson teach --supersedes ID TEXT"
        remedy = teach if old.kind == "lesson" else "edit its file"
        raise invalid(f"a note cannot supersede {old.id}, which is of kind {old.kind}", remedy)
    if old.space != scope.space:
        raise invalid(f"{old.id} belongs to the space {old.space}", "name that space")
    if old.successor:
        cause = f"{old.id} is already superseded by {old.successor}"
        raise invalid(cause, f"supersede {old.successor} instead")
    return old


def add(
    scope: MemoryScope, text: str, kind: str = "", common: bool = False, supersedes: str = ""
) -> str:
    """Store a record, which may supersede another, and return its id."""
    text = records.checked(text, "the text")
    if not supersedes:
        new = store(scope, scope.folder(common=common), kind or "note", text)
        refresh(scope)
        return new
    home = scope_folder(scope.store, COMMON)
    with files.locked(home):  # If two writers replace one record, the second gets an error.
        old = _replaceable(scope, supersedes)
        home = home if common and old.declared else home_after(scope, old)
        new = store(scope, home, kind or old.kind, text, {"supersedes": old.id})
    refresh(scope)
    return new


def archive(scope: MemoryScope, ref: str) -> str:
    """Move a record to the archive, and return its new path."""
    record = find(scope, ref)
    if record.archived:
        return record.file
    if record.kind not in KINDS:
        raise invalid(f"{record.id} is of kind {record.kind}, which cannot be archived")
    inside = record.file.startswith(f"{record.home}/")
    path = os.path.relpath(record.file, record.home if inside else scope.store)
    target = f"{record.home}/{ARCHIVE}/{path}"
    with files.locked(f"{record.home}/{ARCHIVE}"):
        if os.path.lexists(target):
            stem, suffix = os.path.splitext(target)
            target = f"{stem}-{records.new_id()}{suffix}"
        files.move(record.file, target)
    refresh(scope)
    return target
