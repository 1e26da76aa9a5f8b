"""Import AFS's `.context` folder, in layout 1 or 2.

Layout 2 has a folder for each project inside each area. Layout 1 belongs as a whole to the project
that it is in, or to every project if it is in the user's home.

These are the layouts of AFS 0.2.0. Its items become:

- notes, scratchpad, knowledge and `human`, as Markdown, Org, JSON or other text: notes, scratch and
  knowledge.
- Each handoff thread: a handoff topic with its revisions; a closed thread is closed, with its
  reason.
- messages: notes, which expire when the message does.
- missions, tasks and jobs: notes; finished ones are closed, and no job is queued.
- Archived drafts; text in `history`: archived records.
- Whatever is marked with another sensitivity than `public` or `internal`: skipped; an earlier
  import of it is renamed to a dot file, which nothing reads.
- tools, binary files and links to mounted folders: skipped; add such a folder with
  `ctx memory source add`.

A closed record can be searched, but is in no memory pack.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from typing import Any

from cortexfs.abi import frontmatter
from cortexfs.abi.errors import invalid
from cortexfs.abi.names import is_name, name_from
from cortexfs.abi.paths import is_plain_path, within
from cortexfs.host import files
from cortexfs.importers.importer import Importer
from cortexfs.memory import handoffs
from cortexfs.memory.records import Fields, derived_id, line_of, list_of, utc
from cortexfs.memory.scope import COMMON
from cortexfs.memory.sources import holds_secret
from cortexfs.service.instance import user_home

_MARKER = ".afs/layout.toml"
_KINDS = {"memory": "note", "history": "note", "scratchpad": "scratch"}
_KINDS |= {"knowledge": "knowledge", "human": "knowledge", "review": "knowledge"}
_ITEM = re.compile(r"(\w+)/(?:common/|projects/([^/]+)/)?(.+)")
_MESSAGE = re.compile(r"(?:hivemind|\.afs/queue/messages)/[^.].*\.json")
_WORK = re.compile(r"(?:\.afs/compat/)?items/.*\.(?:md|json)")
_TEXT = re.compile(r".*\.(?:md|markdown|txt|rst|org|adoc|jsonl?|ya?ml|toml|csv|tsv)", re.IGNORECASE)
_HEAD = re.compile(r"\s*\+\+\+[ \t]*\n(.*?)^\+\+\+[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_PAYLOAD = re.compile(r"<!--\s*afs-handoff-payload:.*?(?:-->|\Z)", re.DOTALL)
_EMPTY_SECTION = re.compile(r"^## .*\n+_None\._\n*", re.MULTILINE)
_LEVEL = re.compile(r"""^\s*"?sensitivity"?\s*[=:]\s*["']?(\w+)""", re.MULTILINE | re.IGNORECASE)
# Any other level is withheld, because anything imported can reach a model's prompt.
_SHARED = ("public", "internal")
_ENDED = ("done", "failed", "archived", "abandoned", "cancelled", "completed")
_NO_MEMORY = {
    r"(^|/)(afs_agents|history_consolidation|briefings|codebase|agent_runs|agent_job_prompts)/"
    r"|(^|/)(session_pack_[^/]*|session_bootstrap\.\w+|_manifest\.json)$"
    r"|^(README\.md|metadata\.json|\.afs/compat/metadata\.json)$": "AFS generates it",
    r"^history/(.*/)?events_[^/]*\.jsonl$": "it is the log of AFS's own commands",
    r"^(global|health|index|metrics|monitoring|\.afs/(compat/global|search|graph|health|logs))/"
    r"|/\.[^/]+(/|$)|^\.[^/]+$|\.lock$": "it is an index or a lock",
}


def _parse_toml(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return None


def locate(directory: str) -> str:
    """Return the AFS folder that `directory` is or contains."""
    for folder in map(os.path.realpath, (f"{directory}/.context", directory)):
        if text := files.read_text(f"{folder}/{_MARKER}"):
            if (version := (_parse_toml(text) or {}).get("layout_version")) not in (1, 2):
                raise invalid(f"{folder} has AFS layout {version}, and only 1 and 2 can be read")
            return folder
        areas = sum(os.path.isdir(f"{folder}/{name}") for name in (*_KINDS, "hivemind", "items"))
        if areas >= (1 if folder.endswith("/.context") else 3):
            return folder
    cause = f"{directory} has neither {_MARKER} nor folders such as memory and scratchpad"
    raise invalid(cause, "name the .context folder of a project or of your home")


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
                name = name_from(line_of(metadata, "name") or project_id, {COMMON})
                names[project_id] = name
                importer.skip(path, f"it names no directory; use: ctx project move {name}")
    return names


def _record_id(afs_id: str) -> str:
    return afs_id if is_name(afs_id) else derived_id(afs_id)


def _lines(value: Any, label: str = "") -> Iterator[str]:
    """Yield JSON data as lines of text."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _lines(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, label)
    elif value not in (None, ""):
        text = value if isinstance(value, str) else json.dumps(value)
        yield f"{label.replace('_', ' ')}: {text}" if label not in ("", "text") else text


class _AfsFolder:
    """Imports the files of one AFS folder."""

    def __init__(self, importer: Importer) -> None:
        self._importer = importer
        layout = (_parse_toml(importer.text(_MARKER)) or {}).get("layout_version", 1)
        self._names = _projects(importer)
        parent = os.path.dirname(importer.folder)
        # `afs context init` makes a project's folder, and only that has metadata.
        is_own = "metadata.json" in importer.files or os.path.lexists(f"{parent}/.git")
        is_shared = layout == 2 or not is_own or within(os.path.realpath(user_home()), parent)
        self._default = COMMON if is_shared else importer.project(parent)
        self._closed: dict[str, str] = {}
        """The reason for closing each handoff thread that is closed."""
        self._revisions: set[str] = set()
        self._topics: dict[tuple[str, str], str] = {}
        self._taken: set[tuple[str, str]] = set()

    def _project(self, afs_id: str | None) -> str:
        afs_id = (afs_id or "").removeprefix("project:")
        if afs_id in ("", COMMON):
            return self._default
        return self._names.get(afs_id) or name_from(afs_id, {COMMON})

    def _thread(self, project: str, stream: str, title: str) -> Fields:
        """Return the topic and the status of a handoff. A thread is named by its first title."""
        if (project, stream) not in self._topics:
            topic = title[:80] or stream[:80]
            is_taken = (project, topic.casefold()) in self._taken
            self._topics[project, stream] = f"{topic} {stream[:8]}" if is_taken else topic
            self._taken.add((project, topic.casefold()))
        status = "closed" if stream in self._closed else "open"
        return {
            "topic": self._topics[project, stream],
            "status": status,
            "reason": self._closed.get(stream),
        }

    def _read_events(self, path: str) -> None:
        for _, event in self._importer.lines(path):
            if line_of(event, "kind") == "closed":
                self._closed[line_of(event, "stream_id")] = line_of(event, "reason")

    def _text(self, path: str, project: str) -> str:
        """Return a file's text, or "" if it is empty or must be withheld."""
        text = self._importer.text(path)
        head = _HEAD.match(text)
        labelled = head[1] if head else text if path.endswith(".json") else text[:4000]
        levels = {level.lower() for level in _LEVEL.findall(labelled)}
        if hidden := sorted(levels.difference(_SHARED)):
            reason = f"it is marked {hidden[0]}"
        elif text and holds_secret(path, ""):
            reason = "its name says that it holds secrets"
        else:
            return text
        ids = re.findall(r'^(?:artifact|revision)_id = "(.*)"', labelled, re.MULTILINE)
        self._revisions.update(ids)
        self._importer.withhold(path, project, reason, _record_id(ids[-1]) if ids else "")
        return ""

    def _object(self, path: str, project: str) -> dict[str, Any] | None:
        text = self._text(path, project)
        return self._importer.object(path, text) if text else None

    def _import_text(self, path: str, area: str, project: str, inner: str) -> None:
        if not (text := self._text(path, project)):
            return
        head = _HEAD.match(text)
        metadata = _parse_toml(head[1]) if head else None
        body = _PAYLOAD.sub(
            "", text[head.end() :] if head and metadata is not None else text
        ).strip()
        metadata = metadata or {}
        origin = metadata["provenance"] if isinstance(metadata.get("provenance"), dict) else {}
        kind, title = _KINDS[area], line_of(metadata, "title")
        fields: Fields = {"time": utc(metadata.get("created_at")), "title": title}
        fields["author"] = line_of(metadata, "agent_name")
        if area == "memory" and inner.startswith("handoffs/"):
            kind, body = "handoff", _EMPTY_SECTION.sub("", body).strip()
            fields |= self._thread(
                project, line_of(origin, "stream_id") or inner.split("/")[1], title
            )
        elif inner.startswith("archive/"):
            fields["status"] = "closed"
        archived = area == "history" or inner.startswith("archive/")
        if not (body := body or title):
            self._importer.ignore(path, "it is empty")
        elif afs_id := line_of(origin, "revision_id") or line_of(metadata, "artifact_id"):
            self._revisions.add(afs_id)
            replaced = [_record_id(str(old_id)) for old_id in list_of(origin, "supersedes")]
            fields |= {"id": _record_id(afs_id), "supersedes": replaced}
            self._importer.record(path, project, kind, body, fields, archived)
        else:
            self._importer.document(path, project, kind, body, fields, archived)

    def _import_packet(self, path: str, project: str) -> None:
        """Import a handoff in JSON. It is a copy of one in Markdown, unless it is very old."""
        if (packet := self._object(path, project)) is None:
            return
        afs_id = line_of(packet, "revision_id") or line_of(packet, "session_id") or path
        parts = (
            [*map(str, list_of(packet, key))] for key in ("accomplished", "next_steps", "blocked")
        )
        if afs_id in self._revisions or not (body := handoffs.as_body(*parts)):
            self._importer.ignore(path, "it is a copy of a handoff, or empty")
            return
        stream = line_of(packet, "stream_id") or "handoff"
        if packet.get("closed") is True:
            self._closed.setdefault(stream, "")
        fields = {"id": _record_id(afs_id), "time": utc(packet.get("timestamp"))}
        fields |= {"author": line_of(packet, "agent_name")}
        replaced = {"supersedes": [_record_id(str(old)) for old in list_of(packet, "supersedes")]}
        thread = self._thread(project, stream, line_of(packet, "title"))
        self._importer.record(path, project, "handoff", body, fields | replaced | thread)

    def _import_message(self, path: str) -> None:
        """Import a message as a note. Its recipient is an agent that only AFS has."""
        if (message := self._object(path, self._default)) is None:
            return
        sender, to, topic = (line_of(message, key) for key in ("from", "to", "topic"))
        heading = f"# Message from {sender or 'someone'} to {to or 'all'}{topic and f' on {topic}'}"
        body = "\n".join([heading, "", *_lines(message.get("payload"))])
        fields = {"time": utc(message.get("timestamp")), "author": sender}
        fields["expires"] = utc(message.get("expires_at"))
        self._importer.document(
            path, self._project(line_of(message, "scope_id")), "note", body, fields
        )

    def _import_work(self, path: str) -> None:
        """Import a mission, a task or a job as a note. A job is never queued, so nothing runs."""
        if path.endswith(".md"):
            entry, text = frontmatter.split(self._text(path, self._default))
        else:
            entry, text = self._object(path, self._default) or {}, ""
        if not (entry or text):
            return
        noun = "Mission" if "/missions/" in path else "Job" if "/agent_jobs/" in path else "Task"
        keys = (
            "summary",
            "acceptance",
            "next_steps",
            "blockers",
            "expected_output",
            "result",
            "context",
        )
        said = {key: entry.get(key) for key in keys}
        said["log"] = [step.get("note") for step in list_of(entry, "log") if isinstance(step, dict)]
        status = line_of(entry, "status") or "open"
        lines = [f"# {noun} ({status}): {line_of(entry, 'title')}", "", text.strip(), *_lines(said)]
        fields = {
            "time": utc(entry.get("updated_at")),
            "status": "closed" if status in _ENDED else "",
        }
        project = self._project(line_of(entry, "scope_id"))
        # A job's file moves when its state changes, and it must stay the same document.
        item = re.sub(r"(/agent_jobs)/\w+/", r"\1/", path)
        fields["time"] = fields["time"] or self._importer.modified(path)
        self._importer.document(
            item, project, "note", "\n".join(lines).replace("\n\n\n", "\n\n"), fields
        )

    def _import_entries(self, path: str, project: str) -> None:
        for item, entry in self._importer.lines(path):
            if line_of(entry, "source") == "history.consolidation":
                self._importer.ignore(item, "AFS generates it")
            elif line_of(entry, "sensitivity").lower() not in ("", *_SHARED):
                self._importer.withhold(item, project, f"it is marked {entry['sensitivity']}")
            else:
                said = {key: entry[key] for key in ("instruction", "output") if key in entry}
                fields = {"time": utc(entry.get("created_at"))}
                self._importer.document(
                    item, project, "note", "\n".join(_lines(said or entry)), fields
                )

    def run(self) -> None:
        importer = self._importer
        for path in importer.ignore_matching(_NO_MEMORY):
            if item := _ITEM.fullmatch(path):
                importer.withdraw(path, self._project(item[2]), "AFS generates it")
        for path in importer.files:
            if path.endswith("/handoffs/_events.jsonl"):
                self._read_events(path)
        # `memory` sorts before `scratchpad`, so a handoff is met before its copy in JSON.
        for path in importer.files:
            if _MESSAGE.fullmatch(path):
                self._import_message(path)
            elif _WORK.fullmatch(path):
                self._import_work(path)
            elif (item := _ITEM.fullmatch(path)) and item[1] in _KINDS:
                area, project, inner = item[1], self._project(item[2]), item[3]
                if re.fullmatch(r"handoffs/[^/]+\.json", inner):
                    self._import_packet(path, project)
                elif (area, inner) == ("memory", "entries.jsonl"):
                    self._import_entries(path, project)
                elif _TEXT.fullmatch(inner):
                    self._import_text(path, area, project, inner)


def import_items(importer: Importer) -> None:
    """Import every supported file of the AFS folder."""
    _AfsFolder(importer).run()
