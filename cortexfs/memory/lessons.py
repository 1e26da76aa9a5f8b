"""Lessons. Anyone may stage a candidate; only a person decides, and each decision is kept."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host import files
from cortexfs.memory import notes, records
from cortexfs.memory.records import ARCHIVE, Fields, Record, line_of, list_of
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import Index, consult, refresh

STATUSES = ("candidate", "accepted", "rejected")
_ACTIONS = {"accepted": "accept", "rejected": "reject", "candidate": "reopen"}
_MAX_EVIDENCE = 200


def _step(view: MemoryScope, action: str, reason: str) -> dict[str, str]:
    return {"time": records.moment(), "action": action, "by": view.author, "reason": reason}


def listed(view: MemoryScope) -> list[Record]:
    """Newest first. A repository's lesson is left out once the user has a copy of it."""
    found = consult(view, lambda index: index.records("f.kind = 'lesson' AND NOT f.archived"))
    if any(record.origin == "repo" for record in found):
        own = consult(view, lambda index: index.records("f.kind = 'lesson' AND t.origin = 'store'"))
        known = {(r.project, i) for r in own for i in (r.id, records.derived_id(r.read()[1]))}
        found = [r for r in found if r.origin == "store" or (r.project, r.id) not in known]
    return found


def stage(
    view: MemoryScope,
    home: str,
    claim: str,
    evidence: Sequence[str] = (),
    fields: Fields | None = None,
    *,
    is_new: bool | None = None,
) -> tuple[str, str]:
    """The lesson's id, and `staged`, `reopened`, or the status that it already had.

    `is_new` says whether the evidence is, where the list that is kept cannot tell.
    """
    claim = records.checked(claim, "the lesson").strip()
    fields = {"id": records.derived_id(claim)} | (fields or {})
    evidence = [" ".join(item.split())[:500] for item in evidence if item.strip()]
    with files.locked(f"{home}/lesson"):
        if not (file := file_of(home, fields["id"])):
            history = [_step(view, "stage", fields.pop("reason", "proposed"))]
            fields |= {"status": "candidate", "evidence": evidence, "history": history}
            return notes.store(view, home, "lesson", claim, fields), "staged"
        old, body = records.parse(files.read_text(file))
        known, status = list_of(old, "evidence"), line_of(old, "status") or "accepted"
        added = [item for item in dict.fromkeys(evidence) if item not in known]
        if added if is_new is None else is_new:
            old |= {key: fields[key] for key in ("failures", "until") if key in fields}
            old["evidence"] = [*known, *added][-_MAX_EVIDENCE:]
            if status == "rejected":
                history = [*list_of(old, "history"), _step(view, "reopen", "new evidence")]
                old, status = old | {"status": "candidate", "history": history}, "reopened"
            files.write(file, records.render(old, body))
    return fields["id"], status


def file_of(home: str, identity: str) -> str:
    files = (f"{home}/{folder}/{identity}.md" for folder in ("lesson", f"{ARCHIVE}/lesson"))
    return next(filter(os.path.exists, files), "")


def propose(
    view: MemoryScope, claim: str, evidence: Sequence[str], common: bool
) -> tuple[str, str]:
    outcome = stage(view, view.folder(common=common, private=True), claim, evidence)
    refresh(view)
    return outcome


def decide(
    view: MemoryScope, ref: str, status: str, reason: str, changes: Fields | None = None
) -> Record:
    if view.agent:
        raise CtxError("EACCES", "only a person can review a lesson")
    if not reason.strip():
        raise invalid(f"to {_ACTIONS[status]} a lesson, give a reason", 'add: --reason "..."')
    record = notes.find(view, ref)
    if record.kind != "lesson":
        raise invalid(f"{ref} is a {record.kind}, not a lesson", "list them: ctx lesson ls")
    if record.status == status and not changes:
        return record
    home = view.folder(private=True) if record.origin == "repo" else record.home
    with files.locked(f"{home}/lesson"):
        fields, body = record.read()
        if record.origin == "repo":
            # What is reviewed is these words, kept where the repository cannot change them.
            if records.derived_id(body) != record.id:
                raise invalid(f"{record.file} has just changed", "look at it again: ctx lesson ls")
            fields = {"id": record.id, "kind": "lesson", "time": record.time}
            fields |= {"author": record.author, "source": "repository"}
        history = [*list_of(fields, "history"), _step(view, _ACTIONS[status], reason.strip())]
        fields |= {"status": status, "history": history} | (changes or {})
        file = f"{home}/lesson/{record.id}.md" if record.origin == "repo" else record.file
        files.write(file, records.render(fields, body))
    if view.repo and record.project == view.project and record.origin == "store":
        share(view.repo, record._replace(status=status))
    refresh(view)
    return record._replace(status=status)


def share(repo: str, record: Record) -> None:
    """Keep an accepted lesson in the repository too, without the evidence from private sessions."""
    body = record.read()[1]
    file = f"{repo}/lesson/{records.derived_id(body)}.md"
    if record.status == "accepted" and not os.path.exists(file):
        fields = {"kind": "lesson", "time": record.time, "author": record.author}
        files.write(file, records.render({"id": records.derived_id(body)} | fields, body))


def teach(view: MemoryScope, claim: str, reason: str, common: bool, supersedes: str = "") -> str:
    home, changes = view.folder(common=common, private=True), {}
    if supersedes:
        old = notes.find(view, supersedes)
        if old.kind != "lesson" or old.origin != "store":
            raise invalid(f"{old.id} is not a lesson of yours", "list them: ctx lesson ls")
        home, changes = home if common and old.declared else old.home, {"supersedes": old.id}
    identity, _ = stage(view, home, claim, fields={"reason": "taught"})
    if (file := file_of(home, identity)) != f"{home}/lesson/{identity}.md":
        files.move(file, f"{home}/lesson/{identity}.md")
    decide(view, file_of(home, identity), "accepted", reason or "taught", changes)
    return identity


def names_file(claim: str, path: str) -> bool:
    """Whether `claim` names the file at `path`, by its name, its last folders or a pattern."""
    for word in re.findall(r"[\w.*+@/-]+", claim):
        word = word.rstrip(".").removeprefix("./")
        is_pattern = "*" in word and re.search(r"[./]\w|\w/", word)
        if fnmatchcase(f"/{path}", f"*/{word}") if is_pattern else f"/{path}".endswith(f"/{word}"):
            return True
    name = os.path.basename(path)
    return " " in name and name in claim


def about_file(view: MemoryScope, path: str) -> list[tuple[Record, str]]:
    """The accepted lessons that name a file, each with its text."""
    if view.is_empty():
        return []

    def ask(index: Index) -> list[tuple[Record, str]]:
        bodies = ((one, index.body(one.key)) for one in index.current("lesson", "accepted"))
        claims = ((one, text[spans[0].start :].strip()) for one, (text, spans) in bodies if spans)
        return [(one, claim) for one, claim in claims if names_file(claim, path)]

    return consult(view, ask)
