"""Import AFS's `.context` folder, in layout version 2."""

import os
import re
import tomllib
from typing import Any

from cortexfs.abi.errors import invalid
from cortexfs.abi.mounts import is_plain_path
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
# Files with these labels are skipped, because anything imported can reach a model's prompt.
_WITHHELD = ("confidential", "restricted", "secret")


def _parse_toml(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return None


def locate(directory: str) -> str:
    """Return the AFS folder that `directory` is or contains."""
    for folder in map(os.path.realpath, (directory, f"{directory}/.context")):
        if text := files.read_text(f"{folder}/{_MARKER}"):
            if (version := (_parse_toml(text) or {}).get("layout_version")) != 2:
                raise invalid(f"{folder} has AFS layout {version}, and only layout 2 can be read")
            return folder
    raise invalid(f"{directory} has no {_MARKER}", "name AFS's folder, which is usually ~/.context")


def _projects(importer: Importer) -> dict[str, str]:
    """Return our project name for each AFS project id."""
    names = {}
    for path in importer.files:
        if re.fullmatch(r"\.afs/projects/[^/]+\.toml", path) and (text := importer.text(path)):
            metadata = _parse_toml(text) or {}
            project_id = line_of(metadata, "project_id") or os.path.basename(path)[: -len(".toml")]
            directory = os.path.expanduser(str(metadata.get("path", "")))
            aliases = (str(alias) for alias in list_of(metadata, "aliases"))
            if directory.startswith("/") and is_plain_path(directory):
                absolute = [alias for alias in aliases if alias.startswith("/")]
                names[project_id] = importer.project(directory, absolute)
            else:
                name = name_from(line_of(metadata, "name") or project_id, {"common"})
                names[project_id] = name
                importer.skip(path, f"it names no directory; use: ctx project move {name}")
    return names


def _record_id(afs_id: str) -> str:
    return afs_id if is_name(afs_id) else derived_id(afs_id)


def _import_file(importer: Importer, path: str, area: str, project: str, inner: str) -> None:
    if not (text := importer.text(path)):
        return
    head = _HEAD.match(text)
    metadata = _parse_toml(head[1]) if head else None
    body = _PAYLOAD.sub("", text[head.end() :] if head and metadata is not None else text).strip()
    metadata = metadata or {}
    if (level := line_of(metadata, "sensitivity").lower()) in _WITHHELD or holds_secret(path, body):
        importer.skip(path, f"it is marked {level}" if level in _WITHHELD else "it holds a secret")
        return
    kind = "handoff" if area == "memory" and inner.startswith("handoffs/") else _KINDS[area]
    archived = area == "history" or inner.startswith("archive/")
    fields = {"time": utc(metadata.get("created_at")), "author": line_of(metadata, "agent_name")}
    fields |= {"title": line_of(metadata, "title"), "status": "open" if kind == "handoff" else ""}
    origin = metadata["provenance"] if isinstance(metadata.get("provenance"), dict) else {}
    if not (body := body or fields["title"]):
        importer.skip(path, "it is empty")
    elif afs_id := line_of(origin, "revision_id") or line_of(metadata, "artifact_id"):
        replaced = [_record_id(str(old_id)) for old_id in list_of(origin, "supersedes")]
        ids = {"id": _record_id(afs_id), "supersedes": replaced}
        importer.record(path, project, kind, body, fields | ids, archived)
    else:
        importer.document(path, project, kind, body, fields, archived)


def import_items(importer: Importer) -> None:
    """Import every supported file of the AFS folder."""
    importer.data(_MARKER)
    names = _projects(importer)
    for path in importer.files:
        if (item := _ITEM.fullmatch(path)) and item[1] in _KINDS:
            area, afs_id, inner = item.groups()
            project = names.get(afs_id) or name_from(afs_id, {"common"}) if afs_id else "common"
            _import_file(importer, path, area, project, inner)
