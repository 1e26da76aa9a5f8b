"""Store one user's guard rules, file versions and log in a SQLite file that no sandbox can see.

Paths are stored as bytes, since a name need not be UTF-8.
"""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.abi.paths import within
from cortexfs.guard.damage import Content
from cortexfs.host.files import closing_fd
from cortexfs.service import status_files
from cortexfs.service.instance import Instance

GUARDED, ABSENT, BLOCKED = "guarded", "absent", "blocked"
STOOD_DOWN, REMOVED = "stood-down", "removed"

_MAX_EVENTS = 50_000
_SCHEMA = """
CREATE TABLE IF NOT EXISTS rule (path BLOB PRIMARY KEY, root BLOB);
CREATE TABLE IF NOT EXISTS file (path BLOB PRIMARY KEY, facts TEXT);
CREATE TABLE IF NOT EXISTS content (digest BLOB PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS version (
    path BLOB, number INTEGER, digest BLOB, mode INTEGER, PRIMARY KEY (path, number));
CREATE TABLE IF NOT EXISTS event (
    time REAL, path BLOB, action TEXT, version INTEGER, detail BLOB);
CREATE INDEX IF NOT EXISTS event_path ON event (path);
"""


@dataclass
class GuardedFile:
    """The state of one guarded file. It is stored as JSON under these field names."""

    path: str
    root: str
    """Its project's folder. The guard never recreates that folder."""
    state: str = GUARDED
    version: int = 0
    """The number of the last good version."""
    note: str = ""
    seen: float = 0
    """When it was last known to be good."""
    undeleted: float = 0
    """When the guard last restored it after a deletion."""
    modes: list[int] = field(default_factory=list)
    """The modes of the folders above it, outermost first."""

    @property
    def is_watched(self) -> bool:
        return self.state not in (STOOD_DOWN, REMOVED)


class GuardEvent(NamedTuple):
    """One entry of the guard's log."""

    time: float
    path: str
    action: str
    version: int | None
    detail: str


class GuardDatabase:
    """The queries on the guard's database. It is valid only inside `open_database`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def _rows(self, query: str, path: str, *more: Any) -> list[Any]:
        return self._db.execute(query, (os.fsencode(path), *more)).fetchall()

    def commit(self) -> None:
        self._db.commit()

    def rules(self) -> dict[str, str]:
        """Return each guarded file or folder, with its project's root."""
        rows = self._db.execute("SELECT path, root FROM rule ORDER BY path")
        return {os.fsdecode(path): os.fsdecode(root) for path, root in rows}

    def add_rule(self, path: str, root: str) -> None:
        self._rows("INSERT OR REPLACE INTO rule VALUES (?, ?)", path, os.fsencode(root))

    def remove_rule(self, path: str) -> None:
        self._rows("DELETE FROM rule WHERE path = ?", path)

    def files(self, below: str = "/") -> dict[str, GuardedFile]:
        """Return the known files at or below a path, by path."""
        rows = self._db.execute("SELECT facts FROM file ORDER BY path")
        files = (GuardedFile(**json.loads(fields)) for (fields,) in rows)
        return {file.path: file for file in files if within(file.path, below)}

    def save(self, file: GuardedFile) -> None:
        self._rows("INSERT OR REPLACE INTO file VALUES (?, ?)", file.path, json.dumps(vars(file)))

    def last_version(self, path: str) -> int:
        return self._rows("SELECT max(number) FROM version WHERE path = ?", path)[0][0] or 0

    def add_version(self, path: str, content: Content) -> int:
        """Store a new version, and return its number."""
        digest, number = hashlib.sha256(content.data).digest(), self.last_version(path) + 1
        self._db.execute("INSERT OR IGNORE INTO content VALUES (?, ?)", (digest, content.data))
        self._rows("INSERT INTO version VALUES (?, ?, ?, ?)", path, number, digest, content.mode)
        return number

    def content(self, path: str, number: int) -> Content:
        query = "SELECT data, mode FROM version NATURAL JOIN content WHERE path = ? AND number = ?"
        if not (rows := self._rows(query, path, number)):
            cause = f"{path} has no version {number}: they run from 1 to {self.last_version(path)}"
            raise CtxError("ENOENT", cause, "list them: ctx guard log PATH")
        return Content(*rows[0])

    def was_good(self, path: str, content: Content) -> bool:
        """Whether this content was ever a good version of the file."""
        query = """SELECT 1 FROM version JOIN event USING (path)
            WHERE path = ? AND digest = ? AND event.version = number AND action != 'damaged'"""
        return bool(self._rows(query, path, hashlib.sha256(content.data).digest()))

    def log(self, path: str, action: str, version: int | None = None, detail: str = "") -> None:
        row = time.time(), os.fsencode(path), action, version, os.fsencode(detail)
        newest = self._db.execute("INSERT INTO event VALUES (?, ?, ?, ?, ?)", row).lastrowid or 0
        self._db.execute("DELETE FROM event WHERE rowid <= ?", (newest - _MAX_EVENTS,))

    def events(self, below: str = "/") -> list[GuardEvent]:
        """Return the log of the files at or below a path, oldest first."""
        stem = os.fsencode(below.rstrip("/"))
        query = "SELECT * FROM event WHERE path = ? OR path BETWEEN ? AND ? ORDER BY rowid"
        rows = self._rows(query, below, stem + b"/", stem + b"/\xff")
        return [GuardEvent(t, os.fsdecode(p), a, v, os.fsdecode(d)) for t, p, a, v, d in rows]

    def purge(self, path: str) -> None:
        """Delete a file's state, versions and log."""
        for table in ("file", "version", "event"):
            self._rows(f"DELETE FROM {table} WHERE path = ?", path)
        self._db.execute("DELETE FROM content WHERE digest NOT IN (SELECT digest FROM version)")


def path_of(instance: Instance) -> str:
    return f"{instance.private()}/guard/guard.db"


@contextmanager
def open_database(instance: Instance) -> Iterator[GuardDatabase]:
    """Open the database under an exclusive lock, which the watcher and the commands share.

    An exception rolls back everything that was not committed.
    """
    path = path_of(instance)
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    lock = status_files.acquire_lock(f"{path}.lock", wait=True)
    try:
        with closing_fd(lock), closing(sqlite3.connect(path)) as db, db:
            db.executescript(f"PRAGMA secure_delete = ON; BEGIN; {_SCHEMA} COMMIT;")
            yield GuardDatabase(db)
    except sqlite3.DatabaseError as error:
        remedy = "free some disk space; or, if the file is damaged, move it away"
        raise CtxError("EIO", f"the guard cannot use {path}: {error}", remedy) from None
