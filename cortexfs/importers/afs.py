"""AFS's `.context` folder, in its second layout."""

import os
import re
import tomllib
from typing import Any

from cortexfs.abi.errors import invalid
from cortexfs.abi.names import is_name, name_from
from cortexfs.host import files
from cortexfs.importers.importer import Importer, utc
from cortexfs.memory.records import derived_id, line_of, list_of
from cortexfs.memory.sources import holds_secret

_MARKER = ".afs/layout.toml"
_KINDS = {"memory": "note", "history": "note", "scratchpad": "scratch"}
_KINDS |= {"knowledge": "knowledge", "human": "knowledge"}
_ITEM = re.compile(r"(\w+)/(?:common|projects/([^/]+))/(.+\.(?:md|markdown|txt|rst))")
_HEAD = re.compile(r"\s*\+\+\+[ \t]*\n(.*?)^\+\+\+[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_PAYLOAD = re.compile(r"<!--\s*afs-handoff-payload:.*?(?:-->|\Z)", re.DOTALL)
# Whatever is imported can reach a model's prompt.
_WITHHELD = ("confidential", "restricted", "secret")


def _toml(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return None


def locate(directory: str) -> str:
    for folder in map(os.path.realpath, (directory, f"{directory}/.context")):
        if text := files.read_text(f"{folder}/{_MARKER}"):
            if (version := (_toml(text) or {}).get("layout_version")) != 2:
                raise invalid(f"{folder} has AFS layout {version}, and only layout 2 can be read")
            return folder
    raise invalid(f"{directory} has no {_MARKER}", "name AFS's folder, which is usually ~/.context")


def _projects(intake: Importer) -> dict[str, str]:
    """Our name for each of their ids."""
    names = {}
    for path in intake.files:
        if re.fullmatch(r"\.afs/projects/[^/]+\.toml", path) and (text := intake.text(path)):
            facts = _toml(text) or {}
            identity = line_of(facts, "project_id") or os.path.basename(path).removesuffix(".toml")
            directory = os.path.expanduser(str(facts.get("path", "")))
            aliases = tuple(one for one in map(str, list_of(facts, "aliases")) if one[:1] == "/")
            if directory.startswith("/") and directory.isprintable():
                names[identity] = intake.project(directory, aliases)
            else:
                names[identity] = name_from(line_of(facts, "name") or identity, {"common"})
                intake.skip(path, f"it names no directory; use: ctx project move {names[identity]}")
    return names


def _identity(theirs: str) -> str:
    return theirs if is_name(theirs) else derived_id(theirs)


def _take_file(intake: Importer, path: str, area: str, project: str, inner: str) -> None:
    if not (text := intake.text(path)):
        return
    head = _HEAD.match(text)
    facts = _toml(head[1]) if head else None
    body = _PAYLOAD.sub("", text[head.end() :] if head and facts is not None else text).strip()
    facts = facts or {}
    if (level := line_of(facts, "sensitivity").lower()) in _WITHHELD or holds_secret(path, body):
        intake.skip(path, f"it is marked {level}" if level in _WITHHELD else "it holds a secret")
        return
    kind = "handoff" if area == "memory" and inner.startswith("handoffs/") else _KINDS[area]
    archived = area == "history" or inner.startswith("archive/")
    fields = {"time": utc(facts.get("created_at")), "author": line_of(facts, "agent_name")}
    fields |= {"title": line_of(facts, "title"), "status": "open" if kind == "handoff" else ""}
    origin = facts["provenance"] if isinstance(facts.get("provenance"), dict) else {}
    if not (body := body or fields["title"]):
        intake.skip(path, "it is empty")
    elif theirs := line_of(origin, "revision_id") or line_of(facts, "artifact_id"):
        replaced = [_identity(str(one)) for one in list_of(origin, "supersedes")]
        ids = {"id": _identity(theirs), "supersedes": replaced}
        intake.record(path, project, kind, body, fields | ids, archived)
    else:
        intake.document(path, project, kind, body, fields, archived)


def take(intake: Importer) -> None:
    intake.data(_MARKER)
    names = _projects(intake)
    for path in intake.files:
        if (item := _ITEM.fullmatch(path)) and item[1] in _KINDS:
            area, theirs, inner = item.groups()
            project = names.get(theirs) or name_from(theirs, {"common"}) if theirs else "common"
            _take_file(intake, path, area, project, inner)
