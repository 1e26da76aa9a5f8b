"""Find, add, amend and archive records."""

import os
from typing import NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host import files
from cortexfs.memory import records
from cortexfs.memory.masking import MASK, mask
from cortexfs.memory.records import ARCHIVE, KINDS, PREFERENCES, Fields, Record
from cortexfs.memory.scope import COMMON, MemoryScope, scope_folder
from cortexfs.memory.search import similarity
from cortexfs.memory.search.index import Index, refresh, with_index
from cortexfs.memory.search.query import CURRENT, best_first
from cortexfs.memory.search.ranking import rank

_MAX_SIMILAR = 3
_COMPARED = 30


class AddedRecord(NamedTuple):
    """The outcome of adding a text to memory."""

    id: str
    is_new: bool
    """False if a current record already has the same text."""
    similar: list[Record]
    """The current records that it may have made untrue."""
    is_masked: bool

    def remarks(self, how_to_supersede: str) -> list[str]:
        """Return what to tell whoever added it, beside its id."""
        lines = [] if self.is_new else ["memory had this text already, so no record was added"]
        if self.is_masked:
            lines.append(f"a secret in it was replaced by {MASK}")
        lines += [f"similar: {r.id} ({r.time[:10]}) {r.title}" for r in self.similar]
        return lines + ([f"if one is no longer true, {how_to_supersede}"] if self.similar else [])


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
    files.write(f"{home}/{kind}/{head['id']}.md", records.render(head, mask(body)))
    return head["id"]


def amend(record: Record, changes: Fields) -> None:
    fields, body = records.parse(before := files.read_to_edit(record.file))
    files.write_edited(record.file, before, records.render(fields | changes, body.strip()))


def is_read_only(scope: MemoryScope, record: Record) -> bool:
    return record.origin == "repo" and record.home != scope.writable_repo


def check_writable(scope: MemoryScope, record: Record) -> None:
    if is_read_only(scope, record):
        cause = f"{record.id} is a file of the repository, where memory does not write"
        raise CtxError("EACCES", cause, f"edit {record.file}, or allow that: ctx project in-repo")


def home_after(scope: MemoryScope, old: Record) -> str:
    """Return the folder for a new version of `old`.

    It goes beside the old version where possible, so that whoever saw that one also sees this one.
    """
    return scope.folder(private=True) if is_read_only(scope, old) or old.session else old.home


def replaceable(scope: MemoryScope, ref: str) -> Record:
    """Return the record that `ref` names, or raise if a note may not supersede it."""
    old = find(scope, ref)
    if old.kind in ("lesson", "preferences") and scope.agent:
        raise CtxError("EACCES", f"an agent may not replace {old.id}", "use lesson.propose")
    if (old.kind not in KINDS and not old.session) or old.kind == "lesson":
        teach = "ctx lesson teach --supersedes ID TEXT"
        remedy = teach if old.kind == "lesson" else "edit its file"
        raise invalid(f"a note cannot supersede {old.id}, which is of kind {old.kind}", remedy)
    if old.space != scope.space:
        raise invalid(f"{old.id} belongs to the space {old.space}", "name that space")
    if old.successor:
        cause = f"{old.id} is already superseded by {old.successor}"
        raise invalid(cause, f"supersede {old.successor} instead")
    if not old.declared:  # Only a record beside it can supersede a file without an id.
        check_writable(scope, old)
    return old


def _compare(index: Index, text: str) -> tuple[list[Record], list[Record]]:
    """Return the current records that have the same text, and those that are similar."""
    condition = f"""{CURRENT} AND f.kind IN ('note', 'knowledge', 'scratch')
        AND f.status = '' AND NOT f.archived"""
    hits = best_first(index, rank(index, text[: similarity.MAX_CHARACTERS], condition, _COMPARED))
    same, similar = [], []
    for record in dict.fromkeys(record for record, _, _ in hits):
        other = index.body(record.key).content
        is_short = max(len(text), len(other)) <= similarity.MAX_CHARACTERS
        if record.space != index.memory_scope.space:
            continue
        if similarity.is_same(text, other):
            same.append(record)
        elif is_short and (
            similarity.announces_change(other, text) or similarity.is_alike(other, text)
        ):
            similar.append(record)
    return same, similar[:_MAX_SIMILAR]


def remember(
    scope: MemoryScope,
    text: str,
    kind: str = "",
    common: bool = False,
    supersedes: str = "",
    expires: str = "",
    new_id: str = "",
) -> AddedRecord:
    """Store a record, which may supersede another.

    A text that memory already has is not stored twice. Its record takes over `supersedes` and
    `expires`, so adding a note again is how one accepts the offer to replace a similar one.
    """
    given = records.checked(text, "the text")
    text, fields = mask(given), Fields()
    if expires:
        fields["expires"] = records.expiry(expires)
    shared = scope_folder(scope.store, COMMON)
    with files.locked(shared):  # If two writers replace one record, the second gets an error.
        if old := replaceable(scope, supersedes) if supersedes else None:
            home = shared if common and old.declared else home_after(scope, old)
            kind, fields["supersedes"] = kind or ("" if old.session else old.kind), old.id
        else:
            home = scope.folder(common=common)
        same, similar = with_index(scope, lambda index: _compare(index, text), wait=False)
        copies = (r for r in same if r.home == home and r != old and kind in ("", r.kind))
        if copy := next(copies, None):
            earlier = copy.read()[0]
            if old:
                fields["supersedes"] = [*records.list_of(earlier, "supersedes"), old.id]
            if fields or "expires" in earlier:
                amend(copy, {"expires": ""} | fields)
        elif new_id:
            fields["id"] = new_id
        new = copy.id if copy else store(scope, home, kind or "note", text, fields)
    refresh(scope)
    return AddedRecord(new, not copy, [r for r in similar if r != old], text != given)


def add(
    scope: MemoryScope, text: str, kind: str = "", common: bool = False, supersedes: str = ""
) -> str:
    """Store a record as `remember` does, and return only its id."""
    return remember(scope, text, kind, common, supersedes).id


def add_preferences(home: str, text: str) -> bool:
    """Append the lines that the preferences in `home` lack. Return whether there were any."""
    file = f"{home}/{PREFERENCES}"
    if os.path.islink(file):
        raise invalid(f"{file} is a link", "memory reads only regular files")
    with files.locked(home):
        present = files.read_to_edit(file)
        if added := new_preferences(present, text):
            gap = "\n\n" if added.startswith("#") else "\n"
            files.write_edited(file, present, f"{present.rstrip()}{gap}{added}\n".lstrip("\n"))
    return bool(added)


def new_preferences(present: str, text: str) -> str:
    have = {line.strip() for line in present.split("\n") if line.strip()}
    return "\n".join(line for line in mask(text).split("\n") if line.strip() not in have).strip()


def archive(scope: MemoryScope, ref: str) -> str:
    """Move a record to the archive, and return its new path."""
    record = find(scope, ref)
    if record.archived:
        return record.file
    if record.kind not in KINDS or record.session:
        raise invalid(f"{record.id} is of kind {record.kind}, which cannot be archived")
    check_writable(scope, record)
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
