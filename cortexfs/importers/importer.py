"""Read another program's folder, and store each of its items once. Nothing in it is executed.

A document that has changed supersedes its earlier import, and a handoff that has been closed is
closed here too. Locks, indexes, the program's own code, generated files and untouched templates
hold no memory, so the report only counts them.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.text import CONVERT, decode, encoding_warning
from cortexfs.host import files
from cortexfs.memory import notes, records
from cortexfs.memory.masking import mask
from cortexfs.memory.records import ARCHIVE, PREFERENCES, Fields, Record
from cortexfs.memory.scope import MemoryScope, Progress, scope_folder
from cortexfs.memory.search.index import refresh, with_index
from cortexfs.service.instance import Instance


class ImportOutcome(NamedTuple):
    """One line of an import's report: what happened to an item, and where it went or why not."""

    outcome: str
    """`imported`, `would import`, `present`, `skipped` if something is lost, or else `ignored`."""
    item: str
    detail: str


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_masked, value))
    return mask(value) if isinstance(value, str) else value


def _news(old: Record, fields: Fields) -> Fields:
    """Return what a record's source now says that its earlier import lacks."""
    changes = {"topic": fields["topic"]} if fields.get("topic") and not old.topic else {}
    if fields.get("status") == "closed" and old.status != "closed":
        changes |= {"status": "closed", "reason": fields.get("reason")}
    return changes


class Importer:
    """One run of `ctx import`.

    A format's module reads files through it and hands it records. It masks their secrets, leaves
    those that already exist, and reports every file that was not read as a loss.
    """

    def __init__(
        self,
        instance: Instance,
        format: str,
        folder: str,
        dry_run: bool,
        progress: Progress | None = None,
    ) -> None:
        self.instance = instance
        self.folder = folder
        self._format = format
        self._dry_run = dry_run
        self._added = "would import" if dry_run else "imported"
        self._report: list[ImportOutcome] = []
        self._scope = MemoryScope(instance, "", everywhere=True)
        self._scope.progress = progress or self._scope.progress
        self._known: dict[tuple[str, str], Record | None] = {}
        """By project and id. One that this run has added is None."""
        self._series: dict[tuple[str, str], list[str]] = {}
        """The ids of each document's versions."""
        self.files = sorted(self._walk(""))
        self._paths = frozenset(self.files)
        self._unread = set(self.files)

    def _walk(self, folder: str) -> Iterator[str]:
        try:
            entries = list(os.scandir(f"{self.folder}/{folder}"))
        except PermissionError:
            self.skip(folder, "it cannot be read")
            return
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                yield from self._walk(f"{folder}{entry.name}/")
            else:
                yield folder + entry.name

    def run(self, import_items: Callable[["Importer"], None]) -> list[ImportOutcome]:
        """Call a format's import function, and return the report."""
        if not self._scope.is_empty():
            for record in with_index(self._scope, lambda index: index.records()):
                self._known[record.project, record.id] = record
                series = record.project, record.id.partition("-")[0]
                self._series.setdefault(series, []).append(record.id)
        import_items(self)
        for path in sorted(self._unread):
            self.skip(path, "it is a link" if self._is_link(path) else "its kind is unknown")
        if not self._dry_run:
            with_index(self._scope, lambda index: None)
            refresh(self._scope)
        return self._report

    def _is_link(self, path: str) -> bool:
        return os.path.islink(f"{self.folder}/{path}")

    def skip(self, item: str, reason: str) -> None:
        self._report.append(ImportOutcome("skipped", item, reason))

    def ignore(self, item: str, reason: str) -> None:
        """Report an item that holds nothing of the user's, so that leaving it out loses nothing."""
        self._unread.discard(item)
        self._report.append(ImportOutcome("ignored", item, reason))

    def ignore_matching(self, reasons: dict[str, str]) -> list[str]:
        """Ignore each unread file whose path matches one of these patterns, and return them."""
        ignored = []
        for pattern, reason in reasons.items():
            for path in sorted(filter(re.compile(pattern).search, self._unread)):
                self.ignore(path, reason)
                ignored.append(path)
        return ignored

    def data(self, path: str) -> bytes | None:
        """Return a file's bytes the first time it is asked for. Report a file that is unusable."""
        if path not in self._unread or self._is_link(path):
            return None
        self._unread.remove(path)
        self._scope.progress("importing", len(self.files) - len(self._unread), len(self.files))
        data = files.read(f"{self.folder}/{path}", files.MAX_BYTES * 16 + 1)
        if data is None or len(data) > files.MAX_BYTES * 16:
            self.skip(path, "it is too large" if data else "it is not a readable file")
            return None
        return data

    def text(self, path: str) -> str:
        """Return a file's text, or "" if the file is missing, empty or binary."""
        if (data := self.data(path)) is None:
            return ""
        text = files.as_text(data)
        if "\0" in text:
            self.skip(path, f"it is not text, or is not UTF-8; {CONVERT}")
        elif encoding_warning(data, path):
            self.skip(path, f"it is not UTF-8; {CONVERT}")
        elif not text.strip():
            self.ignore(path, "it is empty")
        else:
            return text
        return ""

    def object(self, item: str, text: str) -> dict[str, Any] | None:
        """Parse a JSON object. If it is invalid, report `item` as skipped and return None."""
        try:
            return frames.parse_object(text, "it")
        except CtxError as error:
            self.skip(item, error.cause)
            return None

    def lines(self, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the objects of a JSONL file, each with its position as PATH:LINE."""
        for number, line in enumerate(decode(self.data(path) or b"").split("\n"), 1):
            if line.strip() and (found := self.object(f"{path}:{number}", line)) is not None:
                yield f"{path}:{number}", found

    def modified(self, path: str) -> str:
        return records.timestamp(os.lstat(f"{self.folder}/{path}").st_mtime_ns)

    def project(self, directory: str, aliases: Sequence[str] = ()) -> str:
        """Return the name of the project in `directory`, and record it with its aliases."""
        scope = MemoryScope(self.instance, directory)
        if scope.location and not self._dry_run:
            for alias in ("", *aliases):
                scope.projects.claim(scope.location, alias)
        return scope.project

    def record(
        self, item: str, project: str, kind: str, body: str, fields: Fields, archived: bool = False
    ) -> None:
        """Store a record under the id in `fields`.

        An existing record with that id keeps its text. It is closed if its source now is, and gains
        a topic that an earlier import did not know.
        """
        record_id, fields = fields["id"], _masked(fields)
        if (project, record_id) in self._known:
            old, outcome = self._known[project, record_id], "present"
            if old and (changes := _news(old, fields)):
                outcome = self._added
                if not self._dry_run:
                    notes.amend(old, changes)
            self._report.append(ImportOutcome(outcome, item, record_id))
            return
        self._known[project, record_id] = None
        home = scope_folder(self._scope.store, project)
        folder = f"{home}/{ARCHIVE}/{kind}" if archived else f"{home}/{kind}"
        head = {"id": record_id, "kind": kind, "time": "", "author": ""}
        head |= {"source": f"{self._format}:{item}"} | fields | {"id": record_id}
        head["time"] = head["time"] or self.modified(
            item if item in self._paths else item.rpartition(":")[0]
        )
        masked = mask(body)
        if not self._dry_run:
            files.write(f"{folder}/{record_id}.md", records.render(head, masked), durable=False)
        note = "" if masked == body else ", with a secret masked"
        self._report.append(
            ImportOutcome(self._added, item, f"{kind} {record_id} in {project}{note}")
        )

    def _series_of(self, item: str, project: str) -> str:
        return records.derived_id(f"{self._format} {project} {item}")

    def document(
        self, item: str, project: str, kind: str, body: str, fields: Fields, archived: bool = False
    ) -> None:
        """Store a text that has no id of its own. A changed text supersedes its earlier import."""
        series = self._series_of(item, project)
        earlier = self._series.get((project, series), [])
        ids = {"id": f"{series}-{records.derived_id(body)[:6]}", "supersedes": earlier}
        self.record(item, project, kind, body, ids | fields, archived)

    def withdraw(self, item: str, project: str, reason: str, record_id: str = "") -> None:
        """Close what an earlier import made from an item that is now left out.

        Its file is kept, since the user may have edited it.
        """
        ids = [record_id, *self._series.get((project, self._series_of(item, project)), ())]
        for old in filter(None, (self._known.get((project, old_id)) for old_id in ids)):
            if not self._dry_run and old.status != "closed":
                notes.amend(old, {"status": "closed", "reason": reason})

    def withhold(self, item: str, project: str, reason: str, record_id: str = "") -> None:
        """Skip a private item. An earlier import of it becomes a dot file, which nothing reads."""
        ids = [record_id, *self._series.get((project, self._series_of(item, project)), ())]
        for old in filter(None, (self._known.get((project, old_id)) for old_id in ids)):
            folder, name = os.path.split(old.file)
            reason += f"; its earlier import is now {folder}/.{name}"
            if not self._dry_run:
                files.move(old.file, f"{folder}/.{name}")
        self.skip(item, reason)

    def preferences(self, item: str, project: str, text: str) -> None:
        """Append the lines of `text` that the project's preferences do not have yet."""
        home = scope_folder(self._scope.store, project)
        if os.path.islink(file := f"{home}/{PREFERENCES}"):
            self.skip(item, f"{file} is a link")
            return
        added = notes.new_preferences(files.read_text(file), text)
        if added and not self._dry_run:
            notes.add_preferences(home, text)
        detail = f"the preferences of {project}"
        self._report.append(ImportOutcome(self._added if added else "present", item, detail))

    def skill_file(self, path: str, target: str, data: bytes) -> None:
        """Copy one file of a skill, without making it executable."""
        text = decode(data, "surrogateescape")
        if "\0" not in text and (masked := mask(text)) != text:
            data = masked.encode("utf-8", "surrogateescape")
        file = f"{self.instance.home()}/skill/{target}"
        if not os.path.lexists(file):
            if not self._dry_run:
                files.write(file, data)
            self._report.append(ImportOutcome(self._added, path, f"skill/{target}"))
        elif files.read(file) == data:
            self._report.append(ImportOutcome("present", path, f"skill/{target}"))
        else:
            self.skip(path, f"you have another skill/{target}")
