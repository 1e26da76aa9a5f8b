"""Read another program's folder, and store each of its items once. Nothing in it is executed."""

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.text import decode
from cortexfs.host import files
from cortexfs.memory import records
from cortexfs.memory.records import ARCHIVE, PREFERENCES, Fields
from cortexfs.memory.scope import MemoryScope, scope_folder
from cortexfs.memory.search.index import refresh, with_index
from cortexfs.service.instance import Instance


class ImportOutcome(NamedTuple):
    """One line of an import's report: what happened to an item, and where it went or why not."""

    outcome: str
    item: str
    detail: str


def utc(value: Any) -> str:
    """Convert a timestamp to our format, or return "" if it is invalid. The default zone is UTC."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return ""
    return f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z"


class Importer:
    """One run of `ctx import`.

    A format's module reads files through it and hands it records. It skips those that already
    exist, and reports every file that was not read.
    """

    def __init__(self, instance: Instance, format: str, folder: str, dry_run: bool) -> None:
        self.instance = instance
        self.folder = folder
        self._format = format
        self._dry_run = dry_run
        self._added = "would import" if dry_run else "imported"
        self._report: list[ImportOutcome] = []
        self._scope = MemoryScope(instance, "", everywhere=True)
        self._known: dict[str, list[str]] = {}
        """The ids of each project's records, newest first."""
        self.files = sorted(self._walk(""))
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
                self._known.setdefault(record.project, []).append(record.id)
        import_items(self)
        for path in sorted(self._unread):
            self.skip(path, "it is a link" if self._is_link(path) else "it holds no memory we read")
        if not self._dry_run:
            refresh(self._scope)
        return self._report

    def _is_link(self, path: str) -> bool:
        return os.path.islink(f"{self.folder}/{path}")

    def skip(self, item: str, reason: str) -> None:
        self._report.append(ImportOutcome("skipped", item, reason))

    def data(self, path: str) -> bytes | None:
        """Return a file's bytes the first time it is asked for. Report a file that is unusable."""
        if path not in self._unread or self._is_link(path):
            return None
        self._unread.remove(path)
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
        if "\0" in text or not text.strip():
            self.skip(path, "it is not text" if text.strip() else "it is empty")
            return ""
        return text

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
        for alias in ("", *aliases) if scope.location and not self._dry_run else ():
            assert scope.location
            scope.projects.claim(scope.location, alias)
        return scope.project

    def record(
        self, item: str, project: str, kind: str, body: str, fields: Fields, archived: bool = False
    ) -> None:
        """Store a record under the id in `fields`.

        An existing record with that id is left as it is.
        """
        known, record_id = self._known.setdefault(project, []), fields["id"]
        home = scope_folder(self._scope.store, project)
        folder = f"{home}/{ARCHIVE}/{kind}" if archived else f"{home}/{kind}"
        if record_id in known:
            self._report.append(ImportOutcome("present", item, record_id))
            return
        known.insert(0, record_id)
        head = {"id": record_id, "kind": kind, "time": "", "author": ""}
        head |= {"source": f"{self._format}:{item}"} | fields
        head["time"] = head["time"] or self.modified(item.partition(":")[0])
        if not self._dry_run:
            files.write(f"{folder}/{record_id}.md", records.render(head, body))
        self._report.append(ImportOutcome(self._added, item, f"{kind} {record_id} in {project}"))

    def document(
        self, item: str, project: str, kind: str, body: str, fields: Fields, archived: bool = False
    ) -> None:
        """Store a text that has no id of its own. A changed text supersedes its earlier import."""
        series = f"{records.derived_id(f'{self._format} {project} {item}')}-"
        earlier = (old_id for old_id in self._known.get(project, ()) if old_id.startswith(series))
        ids = {"id": series + records.derived_id(body)[:6], "supersedes": list(earlier)}
        self.record(item, project, kind, body, ids | fields, archived)

    def preferences(self, item: str, text: str) -> None:
        """Append the lines of `text` that the user's preferences do not have yet."""
        file = f"{self._scope.store}/{PREFERENCES}"
        if os.path.islink(file):
            self.skip(item, f"{file} is a link")
            return
        present = files.read_text(file)
        have = {line.strip() for line in present.split("\n") if line.strip()}
        added = "\n".join(line for line in text.split("\n") if line.strip() not in have).strip()
        if added and not self._dry_run:
            files.write(file, f"{present.rstrip()}\n\n{added}\n".lstrip("\n"))
        self._report.append(ImportOutcome(self._added if added else "present", item, PREFERENCES))

    def skill_file(self, path: str, target: str) -> None:
        """Copy one file of a skill, without making it executable."""
        if (data := self.data(path)) is None:
            return
        file = f"{self.instance.home()}/skill/{target}"
        if not os.path.lexists(file):
            if not self._dry_run:
                files.write(file, data)
            self._report.append(ImportOutcome(self._added, path, f"skill/{target}"))
        elif files.read(file) == data:
            self._report.append(ImportOutcome("present", path, f"skill/{target}"))
        else:
            self.skip(path, f"you have another skill/{target}")
