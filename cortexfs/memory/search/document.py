"""One file as the index takes it in. Its place decides what it is, and then its front matter."""

import os
import re
from typing import NamedTuple

from cortexfs.host import files
from cortexfs.memory import records, sessions
from cortexfs.memory.projects import TABLE
from cortexfs.memory.records import ARCHIVE, KINDS, PREFERENCES, STATE, line_of, storable
from cortexfs.memory.scope import COMMON, IndexedFolder, scope_folder
from cortexfs.memory.search.passages import without_packs

SKIPPED = "skipped"
_NOT_RECORDS = (STATE, TABLE, "message", "job")
_EDITORS_OWN = ("~", ".swp", ".tmp")
_OWN_FIELDS = {"id", "kind", "time", "author", "source", "supersedes", "status", "history"}
_OWN_FIELDS |= {"evidence", "failures", "until"}
_DECIDED = ("accepted", "rejected")
_FIRST_LINE = re.compile(r"[^\s#].{0,99}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Document(NamedTuple):
    home: str
    project: str
    id: str
    name: str
    declared: bool = False
    kind: str = SKIPPED
    title: str = ""
    time: str = ""
    author: str = ""
    status: str = ""
    """For a file that is skipped, the reason."""
    archived: bool = False
    # The rest is not in the `file` table.
    text: str = ""
    offset: int = 0
    """Where the body begins."""
    about: str = ""
    """Words that hold for the whole file: its name, title and tags."""
    supersedes: tuple[str, ...] = ()


def is_record(path: str, is_folder: bool = False) -> bool:
    """Whether that path of a store or a repository's folder is to be indexed."""
    hidden = path.startswith(".") or "/." in path or path.endswith(_EDITORS_OWN)
    return not hidden and path.partition("/")[0] not in _NOT_RECORDS


def _placed(tree: IndexedFolder, path: str) -> tuple[str, str, list[str]]:
    """The file's home, its project, and its path within that home."""
    parts = path.split("/")
    if tree.origin != "store":
        return tree.folder, tree.project, parts
    if parts[0] == "project" and len(parts) > 2:
        return f"{tree.folder}/project/{parts[1]}", parts[1], parts[2:]
    inside = parts[0] == COMMON and len(parts) > 1
    return scope_folder(tree.folder, COMMON), COMMON, parts[inside:]


def _first_line(body: str) -> str:
    return match[0].strip() if (match := _FIRST_LINE.search(body)) else ""


def _session(tree: IndexedFolder, path: str, modified: str) -> Document:
    folder = os.path.dirname(path)
    name = storable(f"session:{sessions.label(folder)}")
    text = storable(without_packs(sessions.transcript(f"{tree.folder}/{path}")))
    workspace = sessions.line(f"{tree.folder}/{folder}", "workspace")
    return Document(
        workspace, "", name, name, False, "session", _first_line(text), modified, text=text
    )


def read(tree: IndexedFolder, path: str, modified_ns: int) -> Document:
    modified = records.moment(modified_ns)
    if tree.origin == "session":
        return _session(tree, path, modified)
    home, project, parts = _placed(tree, storable(path))
    archived = tree.origin != "source" and parts[0] == ARCHIVE and len(parts) > 1
    parts = parts[archived:]
    name, identity = parts[-1].removesuffix(".md"), "/".join(parts).removesuffix(".md")
    if tree.origin == "source":
        identity = storable(f"{os.path.basename(tree.folder)}/{path}")
    found = Document(storable(home), project, identity, name)
    if (data := files.read(f"{tree.folder}/{path}")) is None:
        return found._replace(status="unreadable")
    text = files.as_text(data)
    if "\0" in text:
        # A crash can leave zeros in a record, but nobody puts a program among their notes.
        if tree.origin == "source" or not path.endswith((".md", ".txt")):
            return found._replace(status="binary")
        text = text.replace("\0", " ")
    text = without_packs(text)
    fields, body = records.parse(text)
    others = [str(value) for key, value in fields.items() if key not in _OWN_FIELDS]
    declared = line_of(fields, "id")[:200]
    # A damaged header may have swallowed some of the text, so all of it is searched.
    head = text[: len(text) - len(body)].split("\n")[1:-2]
    damaged = any(line and line[0] not in " -#" and ":" not in line for line in head)
    about = " ".join([*parts[1:-1], "" if name == declared else name, *others])
    when = line_of(fields, "time") or line_of(fields, "date")
    found = found._replace(
        kind="document",
        title=line_of(fields, "title")[:100] or _first_line(body),
        time=when[:40] if _DATE.match(when) else modified,
        author=line_of(fields, "author")[:100],
        text=text,
        offset=len(text) - len(body) if body.strip() and not damaged else 0,
        about=storable(about[:1000]),
    )
    if tree.origin == "source":
        from cortexfs.memory.sources import holds_secret

        secret = Document(*found[:4], status="secret")
        return secret if holds_secret(path, text) else found
    if tree.origin == "store" and parts == [PREFERENCES] and not archived:
        return found._replace(kind="preferences")
    kind = parts[0] if parts[0] in KINDS else line_of(fields, "kind")
    status = line_of(fields, "status").lower()
    if kind == "lesson" and tree.origin == "repo":
        # Whoever can write the repository wrote this, its status too. Other words are a new lesson.
        declared, status = records.derived_id(body), "candidate"
    elif kind == "lesson":
        # Only a person can put a plain file here. A header that we cannot read accepts nothing.
        plain = not status and not damaged and (fields or not text.startswith("---"))
        status = "accepted" if plain else status if status in _DECIDED else "candidate"
    else:
        status = ("closed" if status == "closed" else "open") if kind == "handoff" else ""
    named = (str(item).split(",") for item in records.list_of(fields, "supersedes"))
    refs = (storable(ref.strip().removesuffix(".md")) for group in named for ref in group)
    return found._replace(
        id=declared or identity,
        declared=bool(declared),
        kind=kind if kind in KINDS else "note",
        status=status,
        archived=archived,
        supersedes=tuple(refs),
    )
