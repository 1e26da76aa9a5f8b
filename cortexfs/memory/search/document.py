"""Read one file for the index. Its location decides its kind, and then its front matter does."""

import os
import re
from typing import NamedTuple

from cortexfs.abi.session_layout import session_label
from cortexfs.host import files
from cortexfs.memory import records, session_journals
from cortexfs.memory.masking import mask
from cortexfs.memory.projects import TABLE
from cortexfs.memory.records import (
    ARCHIVE,
    CAPTURE,
    KINDS,
    PREFERENCES,
    SESSIONS,
    STATE,
    line_of,
    storable,
)
from cortexfs.memory.scope import COMMON, IndexedFolder, scope_folder
from cortexfs.memory.search.passages import looks_like_code, without_packs

SKIPPED = "skipped"
_NOT_RECORDS = (STATE, TABLE, CAPTURE, "message", "job")
_EDITOR_SUFFIXES = ("~", ".swp", ".tmp")
_OWN_FIELDS = {"id", "kind", "time", "author", "source", "supersedes", "status", "history"}
_OWN_FIELDS |= {"evidence", "failures", "until", "expires"}
_DECIDED = ("accepted", "rejected")
_FIRST_LINE = re.compile(r"[^\s#].{0,99}")
_CODE = re.compile(
    r"\.(?:pyi?|[cm]?[jt]sx?|go|rs|java|kts?|scala|c|h|cc|cpp|cxx|hh|hpp|cs|swift|rb|php|lua|sh|bash"
    r"|pl|pm|exs?|zig|dart)$"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Document(NamedTuple):
    """A parsed file, ready to be inserted into the index."""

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
    """The status of a lesson or a handoff. For a skipped file, the reason."""
    archived: bool = False
    topic: str = ""
    expires: str = ""
    # The remaining fields are not columns of the `file` table.
    text: str = ""
    offset: int = 0
    """The position in `text` at which the body begins."""
    about: str = ""
    """Words that apply to the whole file: its name, title and tags."""
    supersedes: tuple[str, ...] = ()
    is_code: bool = False

    def columns(self) -> tuple[object, ...]:
        """Return the values for the `file` table, from `id` on."""
        return self[2:13]


def is_record(path: str, is_folder: bool = False) -> bool:
    """Return whether a path in a store, or in a repository's memory folder, should be indexed."""
    hidden = path.startswith(".") or "/." in path or path.endswith(_EDITOR_SUFFIXES)
    return not hidden and path.partition("/")[0] not in _NOT_RECORDS


def _locate(tree: IndexedFolder, path: str) -> tuple[str, str, list[str]]:
    """Return the file's home, its project, and the components of its path within that home."""
    parts = path.split("/")
    if tree.origin != "store":
        return tree.folder, tree.project, parts
    if parts[0] == "project" and len(parts) > 2:
        return f"{tree.folder}/project/{parts[1]}", parts[1], parts[2:]
    inside = parts[0] == COMMON and len(parts) > 1
    return scope_folder(tree.folder, COMMON), COMMON, parts[1:] if inside else parts


def _first_line(body: str) -> str:
    return match[0].strip() if (match := _FIRST_LINE.search(body)) else ""


def _session(tree: IndexedFolder, path: str, modified: str) -> Document:
    folder = os.path.dirname(path)
    name = storable(f"session:{session_label(folder)}")
    text = storable(mask(without_packs(session_journals.transcript(f"{tree.folder}/{path}"))))
    workspace = session_journals.line(f"{tree.folder}/{folder}", "workspace")
    document = Document(workspace, "", name, name, kind="session", time=modified, text=text)
    return document._replace(title=_first_line(text))


def read(tree: IndexedFolder, path: str, modified_ns: int) -> Document:
    """Read and classify the file at `path` in `tree`."""
    modified = records.timestamp(modified_ns)
    if tree.origin == "session":
        return _session(tree, path, modified)
    home, project, parts = _locate(tree, storable(path))
    is_captured = tree.origin == "store" and parts[0] == SESSIONS and len(parts) == 4
    is_captured &= parts[-1].endswith(".md") and f"/{project}/{SESSIONS}/" in f"/{path}"
    home = f"{home}/{SESSIONS}" if is_captured else home
    archived = tree.origin != "source" and parts[0] == ARCHIVE and len(parts) > 1
    if archived:
        parts = parts[1:]
    name, path_id = parts[-1].removesuffix(".md"), "/".join(parts).removesuffix(".md")
    if tree.origin == "source":
        path_id = storable(f"{os.path.basename(tree.folder)}/{path}")
    document = Document(storable(home), project, path_id, name)
    if (data := files.read(f"{tree.folder}/{path}")) is None:
        return document._replace(status="unreadable")
    text = files.as_text(data)
    if "\0" in text:
        # A crash can leave zeros in a text record. Any other file with zeros is binary.
        if tree.origin == "source" or not path.endswith((".md", ".txt")):
            return document._replace(status="binary")
        text = text.replace("\0", " ")
    # Anyone may have put this file here, so it has not been masked on its way in.
    text = mask(without_packs(unmasked := text))
    fields, body = records.parse(text)
    others = [str(value) for key, value in fields.items() if key not in _OWN_FIELDS]
    declared = line_of(fields, "id")[:200]
    # Damaged front matter may include part of the text, so in that case search all of it.
    head = text[: len(text) - len(body)].split("\n")[1:-2]
    damaged = any(line and line[0] not in " -#" and ":" not in line for line in head)
    names = [] if is_captured else [*parts[1:-1], "" if name == declared else name]
    when = line_of(fields, "time") or line_of(fields, "date")
    document = document._replace(
        kind="document",
        title=line_of(fields, "title")[:100] or _first_line(body),
        time=when[:40] if _DATE.match(when) else modified,
        author=line_of(fields, "author")[:100],
        text=text,
        is_code=not is_captured and bool(_CODE.search(name) or looks_like_code(body)),
        offset=len(text) - len(body) if body.strip() and not damaged else 0,
        about=storable(" ".join([*names, *others])[:1000]),
    )
    if tree.origin == "source":
        from cortexfs.memory.sources import holds_secret

        secret = Document(*document[:4], status="secret")
        return secret if holds_secret(path, unmasked) else document
    if tree.origin == "store" and parts == [PREFERENCES] and not archived:
        return document._replace(kind="preferences")
    kind = parts[0] if parts[0] in KINDS else line_of(fields, "kind")
    kind = kind if kind in KINDS else "note"
    if is_captured and kind != "handoff":
        kind = "session"
    status = line_of(fields, "status").lower()
    if kind == "lesson" and tree.origin == "repo":
        # Anyone who can write the repository can set the status, so ignore it. The id comes from
        # the text, so an edited lesson needs a new review.
        declared, status = records.derived_id(records.parse(unmasked)[1]), "candidate"
    elif kind == "lesson":
        # Only the user can put a file without a status here, so it counts as accepted. A file with
        # unreadable front matter does not.
        plain = not status and not damaged and (fields or not text.startswith("---"))
        status = "accepted" if plain else status if status in _DECIDED else "candidate"
    else:
        status = "closed" if status == "closed" else "open" if kind == "handoff" else ""
    expires = "" if status in ("closed", "candidate", "rejected") else line_of(fields, "expires")
    named = (str(item).split(",") for item in records.list_of(fields, "supersedes"))
    refs = (storable(ref.strip().removesuffix(".md")) for group in named for ref in group)
    return document._replace(
        id=declared or path_id,
        declared=bool(declared),
        kind=kind,
        status=status,
        archived=archived,
        topic=line_of(fields, "topic")[:200] if kind == "handoff" else "",
        expires=expires and records.utc(expires),
        supersedes=tuple(refs),
    )
