"""Lessons: rules that are added to prompts once the user has accepted them.

Anyone may stage a candidate, but only the user can accept or reject it. Each decision is recorded
in the lesson's history.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host import files
from cortexfs.memory import notes, records
from cortexfs.memory.masking import mask
from cortexfs.memory.records import ARCHIVE, Fields, Record, line_of, list_of
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import Index, refresh, with_index

STATUSES = ("candidate", "accepted", "rejected")
_ACTIONS = {"accepted": "accept", "rejected": "reject", "candidate": "reopen"}
_MAX_EVIDENCE = 200
_MAX_SHOWN_CHARACTERS = 2000


class FileLesson(NamedTuple):
    """An accepted lesson that names a file, to be shown when an agent comes to that file."""

    id: str
    path: str
    text: str

    @property
    def key(self) -> str:
        """What a session notes, so that it is not shown this again."""
        return f"{self.id} {self.path}"


def _log_entry(scope: MemoryScope, action: str, reason: str) -> dict[str, str]:
    return {
        "time": records.timestamp(),
        "action": action,
        "by": scope.author,
        "reason": mask(reason),
    }


def stage(
    scope: MemoryScope,
    home: str,
    claim: str,
    evidence: Sequence[str] = (),
    fields: Fields | None = None,
    *,
    is_new: bool | None = None,
) -> tuple[str, str]:
    """Add a candidate lesson, or add evidence to the lesson that has the same id.

    Return the id, and `staged`, `reopened` or the status that the lesson already had. New evidence
    reopens a rejected lesson. `is_new` says whether the evidence is new, for callers that know
    better than the stored list, which is limited in length.
    """
    claim = mask(records.checked(claim, "the lesson")).strip()
    fields = {"id": records.derived_id(claim)} | (fields or {})
    evidence = [" ".join(mask(item).split())[:500] for item in evidence if item.strip()]
    with files.locked(f"{home}/lesson"):
        if not (file := file_of(home, fields["id"])):
            history = [_log_entry(scope, "stage", fields.pop("reason", "proposed"))]
            fields |= {"status": "candidate", "evidence": evidence, "history": history}
            return notes.store(scope, home, "lesson", claim, fields), "staged"
        old, body = records.parse(before := files.read_to_edit(file))
        known, status = list_of(old, "evidence"), line_of(old, "status") or "accepted"
        added = [item for item in dict.fromkeys(evidence) if item not in known]
        if added if is_new is None else is_new:
            old |= {key: fields[key] for key in ("failures", "until") if key in fields}
            old["evidence"] = [*known, *added][-_MAX_EVIDENCE:]
            if status == "rejected":
                history = [*list_of(old, "history"), _log_entry(scope, "reopen", "new evidence")]
                old, status = old | {"status": "candidate", "history": history}, "reopened"
            files.write_edited(file, before, records.render(old, body))
    return fields["id"], status


def file_of(home: str, lesson_id: str) -> str:
    """Return the path of a lesson in `home` or in its archive, or "" if there is none."""
    files = (f"{home}/{folder}/{lesson_id}.md" for folder in ("lesson", f"{ARCHIVE}/lesson"))
    return next(filter(os.path.exists, files), "")


def propose(
    scope: MemoryScope, claim: str, evidence: Sequence[str], common: bool
) -> tuple[str, str]:
    """Stage a private candidate lesson, and return its id and the outcome."""
    outcome = stage(scope, scope.folder(common=common, private=True), claim, evidence)
    refresh(scope)
    return outcome


def decide(
    scope: MemoryScope, ref: str, status: str, reason: str, changes: Fields | None = None
) -> Record:
    """Record the user's decision on a lesson, and return the updated record."""
    if scope.agent:
        raise CtxError("EACCES", "only the user can review a lesson")
    if not reason.strip():
        raise invalid(f"to {_ACTIONS[status]} a lesson, give a reason", 'add: --reason "..."')
    record = notes.find(scope, ref)
    if record.kind != "lesson":
        raise invalid(f"{ref} is a {record.kind}, not a lesson", "list them: ctx lesson ls")
    if record.status == status and not changes:
        return record
    home = scope.folder(private=True) if record.origin == "repo" else record.home
    with files.locked(f"{home}/lesson"):
        before = files.read_to_edit(record.file)
        fields, body = records.parse(before)
        if record.origin == "repo":
            before, body = "", record.read()[1]
            # The review covers this exact text, so copy it out of the repository's reach.
            if records.derived_id(body) != record.id:
                raise invalid(f"{record.file} has just changed", "look at it again: ctx lesson ls")
            fields = {"id": record.id, "kind": "lesson", "time": record.time}
            fields |= {"author": record.author, "source": "repository"}
        history = [*list_of(fields, "history"), _log_entry(scope, _ACTIONS[status], reason.strip())]
        fields |= {"status": status, "history": history} | (changes or {})
        file = f"{home}/lesson/{record.id}.md" if record.origin == "repo" else record.file
        files.write_edited(file, before, records.render(fields, body.strip()))
    if scope.writable_repo and record.project == scope.project and record.origin == "store":
        share(scope.repo, record._replace(status=status))
    refresh(scope)
    return record._replace(status=status)


def share(repo: str, record: Record) -> None:
    """Copy an accepted lesson to the repository, without the evidence from private sessions."""
    body = record.read()[1]
    file = f"{repo}/lesson/{records.derived_id(body)}.md"
    if record.status == "accepted" and not os.path.exists(file):
        fields = {"kind": "lesson", "time": record.time, "author": record.author}
        files.write(file, records.render({"id": records.derived_id(body)} | fields, body))


def teach(scope: MemoryScope, claim: str, reason: str, common: bool, supersedes: str = "") -> str:
    """Add a lesson that is accepted at once, and return its id."""
    home, changes = scope.folder(common=common, private=True), {}
    if supersedes:
        old = notes.find(scope, supersedes)
        if old.kind != "lesson" or old.origin != "store":
            raise invalid(f"{old.id} is not a lesson of yours", "list them: ctx lesson ls")
        home, changes = home if common and old.declared else old.home, {"supersedes": old.id}
    lesson_id, _ = stage(scope, home, claim, fields={"reason": "taught"})
    if (file := file_of(home, lesson_id)) != f"{home}/lesson/{lesson_id}.md":
        files.move(file, f"{home}/lesson/{lesson_id}.md")
    decide(scope, file_of(home, lesson_id), "accepted", reason or "taught", changes)
    return lesson_id


def names_file(claim: str, path: str) -> bool:
    """Return whether `claim` mentions `path`, by its name, its last components or a pattern."""
    for word in re.findall(r"[\w.*+@/-]+", claim):
        word = word.rstrip(".").removeprefix("./")
        is_pattern = "*" in word and re.search(r"[./]\w|\w/", word)
        if fnmatchcase(f"/{path}", f"*/{word}") if is_pattern else f"/{path}".endswith(f"/{word}"):
            return True
    name = os.path.basename(path)
    return " " in name and name in claim


def accepted(scope: MemoryScope) -> list[tuple[Record, str]]:
    """Return the accepted lessons, each with its text."""
    if scope.is_empty():
        return []

    def ask(index: Index) -> list[tuple[Record, str]]:
        return [(one, index.body(one.key).content) for one in index.current("lesson", "accepted")]

    return with_index(scope, ask)


def about_files(lessons: list[tuple[Record, str]], paths: Iterable[str]) -> Iterator[FileLesson]:
    """Yield, for each path, those of the `accepted` lessons that name it."""
    for path in paths:
        for record, claim in lessons:
            if names_file(claim, path):
                text = f"lesson about {os.path.basename(path)}: {claim[:_MAX_SHOWN_CHARACTERS]}"
                yield FileLesson(record.id, path, text)
