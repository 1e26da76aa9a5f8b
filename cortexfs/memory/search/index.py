"""The SQLite full-text index of memory.

The index is derived from the files, so it is safe to delete. Every use goes through `with_index`,
which takes a lock, brings the index up to date, and rebuilds it if it is damaged. For a store, the
mount reports which paths have changed since a cursor. Repositories, sources and sessions are
scanned, and compared by size and timestamps.

A `tree` is an indexed folder, and a `scope` row is one home within it. `file` has each record's
metadata, `body` its text, and `words` one FTS5 row for each passage. `link` lists the ids that a
record claims to supersede, and `replaced` the claims that are valid.
"""

import errno
import fcntl
import json
import os
import sqlite3
import stat
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple, TypeVar

import xattr

from cortexfs.abi.errors import CtxError
from cortexfs.host import files
from cortexfs.memory import sessions, state_file
from cortexfs.memory.projects import location_of
from cortexfs.memory.records import Record, storable
from cortexfs.memory.scope import IndexedFolder, MemoryScope
from cortexfs.memory.search import document, passages, terms
from cortexfs.memory.search.passages import Passage
from cortexfs.service.instance import Instance

T = TypeVar("T")

# A passage's rowid is its file's key, followed by this many bits for its number in the file.
BITS = 20
# `words` stores no text, so a row is deleted by passing the same words again. Any change to how
# text is split or folded must therefore change this number.
_VERSION = 1000 + int(unicodedata.unidata_version.partition(".")[0])
_SCHEMA = f"""
CREATE TABLE tree(key INTEGER PRIMARY KEY, name TEXT UNIQUE, origin, folder, store, space, cursor);
CREATE TABLE scope(key INTEGER PRIMARY KEY, tree, home, project, UNIQUE(tree, home));
CREATE TABLE file(key INTEGER PRIMARY KEY, scope INTEGER, tree, path, stamp, id, name, declared,
    kind, title, time, author, status, archived, UNIQUE(tree, path));
CREATE INDEX file_id ON file(id);
CREATE INDEX file_name ON file(name);
CREATE INDEX file_kind ON file(scope, kind, time);
CREATE TABLE body(key INTEGER PRIMARY KEY, text, offset, about);
CREATE TABLE link(key INTEGER, target, PRIMARY KEY(key, target)) WITHOUT ROWID;
CREATE TABLE replaced(key INTEGER PRIMARY KEY, successor);
CREATE VIRTUAL TABLE words USING fts5(body, about, content='',
    tokenize='porter unicode61 remove_diacritics 2');
PRAGMA user_version = {_VERSION};
"""
# A repository's record can supersede only records in the same folder, and only an accepted lesson
# can supersede a lesson.
_FIND_REPLACED = """
INSERT OR IGNORE INTO replaced SELECT old.key, new.id FROM link
    CROSS JOIN file new ON new.key = link.key
    CROSS JOIN file old ON (old.id = target OR old.name = target) AND old.key != new.key
    CROSS JOIN tree a ON a.key = new.tree CROSS JOIN tree b ON b.key = old.tree
WHERE old.kind != 'preferences' AND (new.kind != 'lesson' OR new.status = 'accepted')
    AND (old.kind != 'lesson' OR new.kind = 'lesson')
    AND (old.scope = new.scope
        OR (old.declared AND old.id = target AND a.origin = 'store' AND a.store = b.store))
"""
_SELECT_RECORDS = """
SELECT f.key, t.folder, f.path, t.origin, s.home, s.project, t.space, f.id, f.declared, f.kind,
    f.title, f.time, f.author, f.status, f.archived, coalesce(r.successor, '')
FROM file f CROSS JOIN scope s ON s.key = f.scope CROSS JOIN tree t ON t.key = f.tree
    LEFT JOIN replaced r ON r.key = f.key
"""
_CHANGES_XATTR = "user.cortexfs.changes."


class Body(NamedTuple):
    """A record's text, and the passages that it is split into."""

    text: str
    passages: list[Passage]


def _rows(key: int, text: str, offset: int, about: str) -> Iterator[tuple[int, str, str]]:
    context: dict[str, str] = {}
    for number, (start, end, headings) in enumerate(passages.split(text, offset)[: 1 << BITS - 1]):
        if headings not in context:
            context[headings] = terms.indexed(f"{about} {headings}")
        yield key << BITS | number, terms.indexed(text[start:end]), context[headings]


def _changes(store: str, cursor: str) -> tuple[str, set[str]]:
    """Return the mount's new cursor for a store, and the paths that changed since `cursor`."""
    paths: set[str] = set()
    while True:
        try:
            answer = xattr.getxattr(store, _CHANGES_XATTR + cursor, symlink=True)
        except OSError as error:
            if error.errno == errno.ERANGE:  # The list grew after xattr had asked for its size.
                continue
            if error.errno in (errno.ENODATA, errno.ENOENT, errno.EACCES):
                return "", {""}
            raise
        cursor, *changed = os.fsdecode(answer).split("\0")[:-1]
        paths.update(changed)
        if len(answer) < 32_000:
            return cursor, paths


class Index:
    """An open connection to the index, limited to one caller's scope.

    `with_index` creates it, and it is valid only during that call.
    """

    def __init__(self, db: sqlite3.Connection, scope: MemoryScope) -> None:
        self.db = db
        self.memory_scope = scope
        self.scope_keys = ""
        """The keys of the `scope` rows that the caller may read, as a list for SQL."""
        self._bodies: dict[int, Body] = {}
        self._key_of_home: dict[tuple[int, str], int] = {}
        self._changed: set[str] = set()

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
            query = "SELECT text, offset FROM body WHERE key = ?"
            text, offset = self.db.execute(query, (key,)).fetchone()
            self._bodies[key] = Body(text, passages.split(text, offset))
        return self._bodies[key]

    def update(self, with_sessions: bool) -> None:
        """Bring the index up to date, and rewrite state.md in each store that has changed."""
        trees, scope = self.memory_scope.trees(), self.memory_scope
        if with_sessions:
            base = os.path.dirname(scope.store)
            trees.append(IndexedFolder("session", base, scope.store, space=scope.space))
        with self.db:
            keys = [self._sync_tree(tree) for tree in trees]
            if self._changed:
                self.db.execute("DELETE FROM replaced")
                self.db.execute(_FIND_REPLACED)
        homes = set(map(storable, scope.homes()))
        seen = []
        for key, tree in zip(keys, trees, strict=True):
            query = "SELECT key, home FROM scope WHERE tree = ?"
            for scope_key, home in self.db.execute(query, (key,)):
                if home in homes if tree.origin == "store" else self._in_project(tree, home):
                    seen.append(str(scope_key))
        self.scope_keys = ",".join(seen)
        for store in self._changed:
            state_file.publish(store, self._current_by_project(store))

    def _current_by_project(self, store: str) -> dict[str, dict[str, list[Record]]]:
        """Return the records for a store's state.md, which covers all of its projects."""
        query = """SELECT project, group_concat(s.key) FROM scope s JOIN tree t ON t.key = s.tree
            WHERE store = ? AND origin IN ('store', 'repo') GROUP BY project"""
        return {
            project: {
                heading: self.current(kind, status, scope_keys, state_file.MAX_LISTED + 1)
                for heading, kind, status in state_file.SECTIONS
            }
            for project, scope_keys in self.db.execute(query, (os.fsencode(store),)).fetchall()
        }

    def _in_project(self, tree: IndexedFolder, workspace: str) -> bool:
        if tree.origin != "session" or not workspace or self.memory_scope.everywhere:
            return True
        location, scope = location_of(workspace), self.memory_scope
        known = any(row.name == scope.project for row in scope.projects.rows())
        same_name = known and scope.projects.name_of(location) == scope.project
        return location == scope.location or same_name

    def _sync_tree(self, tree: IndexedFolder) -> int:
        """Index what has changed in a tree, and return the tree's key."""
        name = json.dumps(tree)
        row = self.db.execute("SELECT key, cursor FROM tree WHERE name = ?", (name,)).fetchone()
        if not row:
            folders = os.fsencode(tree.folder), os.fsencode(tree.store)
            query = "INSERT INTO tree VALUES (NULL, ?, ?, ?, ?, ?, '')"
            row = self.db.execute(query, (name, tree.origin, *folders, tree.space)).lastrowid, ""
        key: int = row[0]
        if tree.origin == "store":
            # Take the cursor first, so that a write during the scan is seen again next time.
            cursor, paths = _changes(tree.folder, row[1])
            for path in sorted(filter(document.is_record, paths)):
                self._sync_files(key, tree, path, self._files_below(tree, path))
            if cursor != row[1]:
                self.db.execute("UPDATE tree SET cursor = ? WHERE key = ?", (cursor, key))
        elif tree.origin == "source":
            from cortexfs.memory import sources

            excluded = tuple(self.memory_scope.instance.environment().values())
            self._sync_files(key, tree, "", sources.documents(tree.folder, excluded))
        elif tree.origin == "session":
            self._sync_files(key, tree, "", sessions.journals(tree.folder))
        else:
            self._sync_files(key, tree, "", self._files_below(tree, ""))
        return key

    @staticmethod
    def _files_below(tree: IndexedFolder, path: str) -> Iterator[tuple[str, os.stat_result]]:
        with files.if_readable():
            status = os.lstat(f"{tree.folder}/{path}".rstrip("/"))
            if stat.S_ISDIR(status.st_mode):
                yield from files.walk(tree.folder, path, document.is_record)
            elif stat.S_ISREG(status.st_mode) and path:
                yield path, status

    def _sync_files(
        self, key: int, tree: IndexedFolder, top: str, present: Iterable[tuple[str, os.stat_result]]
    ) -> None:
        """Update the index at and below `top` to match the files that are `present`."""
        query, start = "SELECT path, key, stamp FROM file WHERE tree = ?", os.fsencode(top)
        if top:
            query += " AND path >= ?2 AND path < ?3 AND (path = ?2 OR path > ?4)"
        bounds = (start, start + b"0", start + b"/") if top else ()
        known = {row[0]: row[1:] for row in self.db.execute(query, (key, *bounds))}
        stale, fresh = [], []
        for path, status in present:
            file, stamp = known.pop(os.fsencode(path), (0, None))
            if stamp != files.stamp(status) or path == top:
                stale += [file] if file else []
                fresh.append((path, status))
        stale += [file for file, _ in known.values()]
        for file in sorted(stale):
            self._remove(file)
        settled = time.time_ns() - files.TICK_NS
        for path, status in fresh:
            self._add(key, tree, path, status, status.st_ctime_ns < settled)
        if stale or fresh:
            self._changed.add(tree.store)

    def _remove(self, key: int) -> None:
        for row in self.db.execute("SELECT * FROM body WHERE key = ?", (key,)).fetchall():
            query = "INSERT INTO words(words, rowid, body, about) VALUES ('delete', ?, ?, ?)"
            self.db.executemany(query, _rows(*row))
        for table in ("file", "body", "link"):
            self.db.execute(f"DELETE FROM {table} WHERE key = ?", (key,))

    def _scope_key(self, tree: int, home: str, project: str) -> int:
        if (tree, home) not in self._key_of_home:
            query = "INSERT OR IGNORE INTO scope VALUES (NULL, ?, ?, ?)"
            self.db.execute(query, (tree, home, project))
            query = "SELECT key FROM scope WHERE tree = ? AND home = ?"
            self._key_of_home[tree, home] = self.db.execute(query, (tree, home)).fetchone()[0]
        return self._key_of_home[tree, home]

    def _add(
        self, key: int, tree: IndexedFolder, path: str, status: os.stat_result, settled: bool
    ) -> None:
        parsed = document.read(tree, path, status.st_mtime_ns)
        # A file that has only just changed gets no stamp, so that the next scan reads it again.
        scope_key = self._scope_key(key, parsed.home, parsed.project)
        stamp = files.stamp(status) if settled else ""
        row = (scope_key, key, os.fsencode(path), stamp, *parsed[2:11])
        file = self.db.execute(f"INSERT INTO file VALUES (NULL{', ?' * len(row)})", row).lastrowid
        assert file
        body = (file, parsed.text, parsed.offset, parsed.about)
        self.db.execute("INSERT INTO body VALUES (?, ?, ?, ?)", body)
        self.db.executemany("INSERT INTO words(rowid, body, about) VALUES (?, ?, ?)", _rows(*body))
        for target in parsed.supersedes:
            self.db.execute("INSERT OR IGNORE INTO link VALUES (?, ?)", (file, target))

    def drop_outside(self) -> None:
        """Remove all repositories and sources from the index, after a project was renamed or moved.

        They are indexed again at their next use.
        """
        with self.db:
            trees = "SELECT key FROM tree WHERE origin IN ('repo', 'source')"
            query = f"SELECT key FROM file WHERE tree IN ({trees})"
            for (key,) in self.db.execute(query).fetchall():
                self._remove(key)


def index_path(instance: Instance) -> str:
    return f"{instance.private()}/memory/index.db"


def _open(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    try:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        db.execute("PRAGMA synchronous = NORMAL")
        if version != _VERSION:
            db.executescript(f"BEGIN; {_SCHEMA} COMMIT;")  # This fails on another version's tables.
    except sqlite3.Error:
        db.close()
        raise
    return db


def with_index(
    scope: MemoryScope,
    ask: Callable[[Index], T],
    *,
    with_sessions: bool = False,
    rebuild: bool = False,
) -> T:
    """Update the index, and return the result of calling `ask` on it.

    If the index turns out to be damaged, it is rebuilt and `ask` is called again.
    """
    path = index_path(scope.instance)
    os.stat(scope.instance.home())  # The mount creates a user's folders at the first access.
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)

    def attempt(rebuild: bool) -> T:
        for name in (path, f"{path}-journal") if rebuild else ():
            files.remove_if_exists(name)
        with closing(_open(path)) as db:
            index = Index(db, scope)
            index.update(with_sessions)
            return ask(index)

    with open(f"{path}.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Damage that SQLite does not detect appears as a missing row or a value of the wrong type.
        with suppress(sqlite3.DatabaseError, LookupError, TypeError, ValueError):
            return attempt(rebuild)
        try:
            return attempt(True)
        except sqlite3.DatabaseError as error:
            cause = f"cannot build the memory index {path}: {error}"
            raise CtxError("EIO", cause, "check the disk's space; no record is lost") from None


def refresh(scope: MemoryScope) -> None:
    """Update the index and state.md after a write. Errors are ignored, since the write is done."""
    with suppress(CtxError, OSError):
        with_index(scope, lambda index: None)
