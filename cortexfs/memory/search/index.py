"""The SQLite full-text index of memory.

The index is derived from the files, so it is safe to delete. Every use goes through `with_index`,
which takes a lock, brings the index up to date, and rebuilds it if it is damaged. The user's
commands wait for that. An agent never waits for long work: it reads what is indexed so far, and
leaves the rest to the indexer process.

A `tree` is an indexed folder, and a `scope` row is one home within it. `file` has each record's
metadata, `body` its text, and `words` one FTS5 row for each passage. `link` lists the ids that a
record claims to supersede, and `replaced` the claims that are valid. A file's key is never used
again within one `generation` of the index, so the indexer can keep vectors by it.
"""

import fcntl
import json
import os
import sqlite3
import time
import unicodedata
from collections.abc import Callable
from contextlib import closing, suppress
from typing import IO, Any, NamedTuple, TypeVar

from cortexfs.abi.errors import CtxError
from cortexfs.host import files
from cortexfs.memory import hidden_records, session_journals, state_file
from cortexfs.memory.projects import location_of
from cortexfs.memory.records import Record, storable
from cortexfs.memory.scope import IndexedFolder, MemoryScope
from cortexfs.memory.search import indexer_client, passages
from cortexfs.memory.search.passages import Passage
from cortexfs.memory.search.update import IndexUpdate
from cortexfs.service.instance import Instance

T = TypeVar("T")

# `words` stores no text, so a row is deleted by passing the same words again. Any change to how
# text is decoded, masked, split or folded must therefore change this number.
_VERSION = 2300 + int(unicodedata.unidata_version.partition(".")[0])
_SCHEMA = f"""
CREATE TABLE generation AS SELECT hex(randomblob(8)) AS id;
CREATE TABLE tree(key INTEGER PRIMARY KEY, name TEXT UNIQUE, origin, folder, store, space, cursor);
CREATE TABLE scope(key INTEGER PRIMARY KEY, tree, home, project, UNIQUE(tree, home));
CREATE TABLE file(key INTEGER PRIMARY KEY AUTOINCREMENT, scope INTEGER, tree, path, stamp, id, name,
    declared, kind, title, time, author, status, archived, topic, expires, UNIQUE(tree, path));
CREATE INDEX file_id ON file(id);
CREATE INDEX file_name ON file(name);
CREATE INDEX file_kind ON file(scope, kind, time);
CREATE INDEX file_expires ON file(expires) WHERE expires > '';
CREATE TABLE body(key INTEGER PRIMARY KEY, is_code, offset, about, text);
CREATE TABLE link(key INTEGER, target, PRIMARY KEY(key, target)) WITHOUT ROWID;
CREATE TABLE replaced(key INTEGER PRIMARY KEY, successor);
CREATE VIRTUAL TABLE words USING fts5(body, about, name, content='',
    tokenize='porter unicode61 remove_diacritics 2');
PRAGMA user_version = {_VERSION};
"""
_SELECT_RECORDS = """
SELECT f.key, t.folder, f.path, t.origin, s.home, s.project, t.space, f.id, f.declared, f.kind,
    f.title, f.time, f.author, f.status, f.archived, coalesce(r.successor, ''), f.topic
FROM file f CROSS JOIN scope s ON s.key = f.scope CROSS JOIN tree t ON t.key = f.tree
    LEFT JOIN replaced r ON r.key = f.key
"""
# Damage that SQLite does not detect appears as a missing row or a value of the wrong type.
_DAMAGE = (sqlite3.DatabaseError, LookupError, TypeError, ValueError)
# An agent waits this long for another process's bounded update, and not at all for one in bulk.
_LOCK_SECONDS = 2
_POLL_SECONDS = 0.01


class Body(NamedTuple):
    """A record's text, and the passages that it is split into."""

    text: str
    passages: list[Passage]
    is_code: bool

    @property
    def content(self) -> str:
        """The text without its front matter."""
        return self.text[self.passages[0].start :].strip() if self.passages else ""


class Index:
    """An open connection to the index, limited to one caller's scope.

    `with_index` creates it, and it is valid only during that call.
    """

    def __init__(
        self, db: sqlite3.Connection, scope: MemoryScope, trees: list[IndexedFolder]
    ) -> None:
        self.db = db
        self.memory_scope = scope
        self.is_building = False
        """Whether records are missing, because a bulk update has not reached them yet."""
        self._bodies: dict[int, Body] = {}
        homes, seen = set(map(storable, scope.homes())), []
        query = "SELECT s.key, home FROM scope s JOIN tree t ON t.key = s.tree WHERE name = ?"
        for tree in trees:
            for key, home in db.execute(query, (json.dumps(tree),)):
                if home in homes if tree.origin == "store" else self._in_project(tree, home):
                    seen.append(str(key))
        self.scope_keys = ",".join(seen)
        """The keys of the `scope` rows that the caller may read, as a list for SQL."""

    def _in_project(self, tree: IndexedFolder, workspace: str) -> bool:
        if tree.origin != "session" or not workspace or self.memory_scope.everywhere:
            return True
        location, scope = location_of(workspace), self.memory_scope
        known = any(row.name == scope.project for row in scope.projects.rows())
        same_name = known and scope.projects.name_of(location) == scope.project
        return location == scope.location or same_name

    def records(
        self, where: str = "1", *values: Any, scope_keys: str = "", limit: int = -1
    ) -> list[Record]:
        """Return the records that meet an SQL condition, newest first.

        The condition may refer to `f` (file) and `r` (replaced).
        """
        # With a key or an id, the index on the scope is the slower one. A `+` disables it.
        narrow = "+" if where.startswith(("f.key", "(f.id")) else ""
        scope_keys = scope_keys or self.scope_keys
        query = f"""{_SELECT_RECORDS} WHERE {narrow}f.scope IN ({scope_keys}) AND {where}
            AND f.kind != 'skipped' ORDER BY f.time DESC, f.key DESC LIMIT {limit}"""
        records = []
        for key, folder, path, *rest in self.db.execute(query, values):
            record = Record(key, os.fsdecode(folder + b"/" + path), *rest)
            if not record.session or session_journals.is_captured(
                os.fsdecode(folder), record.session
            ):
                records.append(record._replace(archived=bool(record.archived)))
        return records

    def current(
        self, kind: str, status: str = "", scope_keys: str = "", limit: int = -1
    ) -> list[Record]:
        """Return the records of a kind and status that are neither archived nor superseded."""
        where = "f.kind = ? AND f.status = ? AND NOT f.archived AND r.key IS NULL"
        return self.records(where, kind, status, scope_keys=scope_keys, limit=limit)

    def skipped(self) -> list[tuple[str, str]]:
        """Return the files in the scope that are not searched, each with the reason."""
        query = f"""SELECT folder, path, status FROM file f JOIN tree t ON t.key = f.tree
            WHERE scope IN ({self.scope_keys}) AND kind = 'skipped' ORDER BY folder, path"""
        return [(os.fsdecode(b"/".join(row[:2])), row[2]) for row in self.db.execute(query)]

    def body(self, key: int) -> Body:
        if key not in self._bodies:
            query = "SELECT text, offset, is_code FROM body WHERE key = ?"
            text, offset, is_code = self.db.execute(query, (key,)).fetchone()
            self._bodies[key] = Body(text, passages.split(text, offset, is_code), bool(is_code))
        return self._bodies[key]

    def current_by_project(self, store: str) -> dict[str, dict[str, list[Record]]]:
        """Return the records for a store's state.md, which covers all of its projects."""
        query = """SELECT project, group_concat(s.key) FROM scope s JOIN tree t ON t.key = s.tree
            WHERE store = ? AND origin IN ('store', 'repo')
                AND home NOT GLOB '*/' || project || '/session'
            GROUP BY project"""
        return {
            project: {
                heading: self.current(kind, status, scope_keys, state_file.MAX_LISTED + 1)
                for heading, kind, status in state_file.SECTIONS
            }
            for project, scope_keys in self.db.execute(query, (os.fsencode(store),)).fetchall()
        }

    def drop_outside(self) -> None:
        IndexUpdate(self.db, self.memory_scope).drop_outside()

    def erase_removed(self) -> None:
        IndexUpdate(self.db, self.memory_scope).erase_removed()


def index_path(instance: Instance) -> str:
    return f"{instance.private()}/memory/index.db"


def _open(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=60)
    try:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        # Spilling the cache would lock readers out until the batch is committed.
        db.executescript(
            "PRAGMA synchronous = NORMAL; PRAGMA cache_spill = OFF; PRAGMA secure_delete = ON"
        )
        if version != _VERSION:
            db.executescript(f"BEGIN; {_SCHEMA} COMMIT;")  # This fails on another version's tables.
    except sqlite3.Error:
        db.close()
        raise
    return db


def open_snapshot(instance: Instance) -> sqlite3.Connection:
    """Open what is committed, without the lock. If that is unusable, open an empty index."""
    with suppress(sqlite3.Error):
        if os.path.exists(path := index_path(instance)):
            db = sqlite3.connect(path, timeout=_LOCK_SECONDS)
            with suppress(sqlite3.Error):
                db.execute("BEGIN")
                if db.execute("PRAGMA user_version").fetchone()[0] == _VERSION:
                    return db
            db.close()
    return _open(":memory:")


def _try_lock(file: IO[bytes], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def bulk_progress(instance: Instance) -> tuple[str, int, int] | None:
    """Return how far the bulk update has come, or None if there is none."""
    with suppress(FileNotFoundError), open(f"{index_path(instance)}.bulk", "rb") as file:
        if not _try_lock(file, fcntl.LOCK_SH):
            with suppress(ValueError):
                step, done, total = json.loads(file.read())
                return step, done, total
            return "indexing", 0, 0
    return None


def _update_in_bulk(update: IndexUpdate, scope: MemoryScope, trees: list[IndexedFolder]) -> None:
    with open(f"{index_path(scope.instance)}.bulk", "wb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)

        def report(step: str, done: int, total: int) -> None:
            os.pwrite(file.fileno(), json.dumps([step, done, total]).encode().ljust(80), 0)
            scope.progress(step, done, total)

        update.bulk(trees, report)


def _acquire(lock: IO[bytes], scope: MemoryScope, wait: bool) -> bool:
    deadline = time.monotonic() + _LOCK_SECONDS
    while not _try_lock(lock):
        bulk = bulk_progress(scope.instance)
        if not wait and (bulk or time.monotonic() > deadline):
            return False
        if bulk:
            scope.progress(*bulk)
        time.sleep(_POLL_SECONDS)
    return True


def with_index(
    scope: MemoryScope,
    ask: Callable[[Index], T],
    *,
    with_sessions: bool = False,
    rebuild: bool = False,
    wait: bool | None = None,
    unneeded: str = "",
) -> T:
    """Update the index, and return the result of calling `ask` on it.

    `wait` says whether to wait for a long update. By default the user does, and an agent does not.
    `unneeded` names a session whose turns the caller will not ask for.
    If the index turns out to be damaged, it is rebuilt and `ask` is called again.
    """
    path, trees = index_path(scope.instance), scope.trees()
    waits = not scope.agent if wait is None else wait
    os.stat(scope.instance.home())  # The mount creates a user's folders at the first access.
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    if with_sessions:
        base = os.path.dirname(scope.store)
        trees.append(IndexedFolder("session", base, scope.store, space=scope.space))

    def attempt(rebuild: bool) -> T:
        if rebuild:
            for name in (path, f"{path}-journal"):
                files.remove_if_exists(name)
        with closing(_open(path)) as db:
            update = IndexUpdate(db, scope, unneeded)
            if (behind := update.bounded(trees)) and waits:
                _update_in_bulk(update, scope, behind)
            elif behind:
                indexer_client.wake(scope)
            index = Index(db, scope, trees)
            index.is_building = not waits and any(tree.origin == "store" for tree in behind)
            if not index.is_building:
                for store in update.changed_stores:
                    state_file.publish(store, index.current_by_project(store))
            hidden_records.leave_out(db, scope, trees)
            return ask(index)

    with open(f"{path}.lock", "ab") as lock:
        try:
            if not _acquire(lock, scope, waits):
                with closing(open_snapshot(scope.instance)) as db:
                    index = Index(db, scope, trees)
                    index.is_building = True
                    hidden_records.leave_out(db, scope, trees)
                    return ask(index)
            with suppress(*_DAMAGE):
                return attempt(rebuild)
            return attempt(True)
        except sqlite3.DatabaseError as error:
            cause = f"cannot build the memory index {path}: {error}"
            raise CtxError("EIO", cause, "check the disk's space; no record is lost") from None


def refresh(scope: MemoryScope) -> None:
    """Update the index and state.md after a write. Errors are ignored, since the write is done."""
    with suppress(CtxError, OSError):
        with_index(scope, lambda index: None, wait=False)
        if indexer_client.model_folder(scope.instance):
            indexer_client.wake(scope)
