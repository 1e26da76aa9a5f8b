"""The search index. It is derived: each use first brings it up to date, or builds it anew."""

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

from cortexfs.abi.errors import CtxError
from cortexfs.host import files
from cortexfs.memory import overview, sessions
from cortexfs.memory.projects import place_of
from cortexfs.memory.records import Record, storable
from cortexfs.memory.scope import IndexedFolder, MemoryScope
from cortexfs.memory.search import document, passages, terms
from cortexfs.memory.search.passages import Passage
from cortexfs.service.instance import Instance

T = TypeVar("T")

# A passage's rowid is its file's key, and in these low bits its place in the file.
BITS = 20
# `words` holds no text, so a row is deleted by giving its words again. Whatever changes how a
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
# A repository's record replaces only its neighbours, and only a reviewed lesson replaces a lesson.
_REPLACE = """
INSERT OR IGNORE INTO replaced SELECT old.key, new.id FROM link
    CROSS JOIN file new ON new.key = link.key
    CROSS JOIN file old ON (old.id = target OR old.name = target) AND old.key != new.key
    CROSS JOIN tree a ON a.key = new.tree CROSS JOIN tree b ON b.key = old.tree
WHERE old.kind != 'preferences' AND (new.kind != 'lesson' OR new.status = 'accepted')
    AND (old.kind != 'lesson' OR new.kind = 'lesson')
    AND (old.scope = new.scope
        OR (old.declared AND old.id = target AND a.origin = 'store' AND a.store = b.store))
"""
_RECORDS = """
SELECT f.key, t.folder, f.path, t.origin, s.home, s.project, t.space, f.id, f.declared, f.kind,
    f.title, f.time, f.author, f.status, f.archived, coalesce(r.successor, '')
FROM file f CROSS JOIN scope s ON s.key = f.scope CROSS JOIN tree t ON t.key = f.tree
    LEFT JOIN replaced r ON r.key = f.key
"""
_CHANGES = "user.cortexfs.changes."


class Body(NamedTuple):
    text: str
    passages: list[Passage]


def _rows(key: int, text: str, offset: int, about: str) -> Iterator[tuple[int, str, str]]:
    context: dict[str, str] = {}
    for number, (start, end, headings) in enumerate(passages.split(text, offset)[: 1 << BITS - 1]):
        if headings not in context:
            context[headings] = terms.indexed(f"{about} {headings}")
        yield key << BITS | number, terms.indexed(text[start:end]), context[headings]


def _changes(store: str, cursor: str) -> tuple[str, set[str]]:
    """The mount's new cursor, and the paths that changed since the old one."""
    paths: set[str] = set()
    while True:
        try:
            answer = os.getxattr(store, _CHANGES + cursor, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENODATA, errno.ENOENT, errno.EACCES):
                return "", {""}
            raise
        cursor, *changed = os.fsdecode(answer).split("\0")[:-1]
        paths.update(changed)
        if len(answer) < 32_000:
            return cursor, paths


class Index:
    def __init__(self, db: sqlite3.Connection, view: MemoryScope) -> None:
        self.db = db
        self.view = view
        self.scopes = ""
        """Those in view, as a list for SQL."""
        self._bodies: dict[int, Body] = {}
        self._scope_keys: dict[tuple[int, str], int] = {}
        self._changed: set[str] = set()

    def records(
        self, where: str = "1", *values: Any, scopes: str = "", most: int = -1
    ) -> list[Record]:
        """Those in view that meet a condition on `f` (file) and `r` (replaced), newest first."""
        # Where a key or an id is given, the index on the scope is the slower one.
        narrow = "+" if where.startswith(("f.key", "(f.id")) else ""
        query = f"""{_RECORDS} WHERE {narrow}f.scope IN ({scopes or self.scopes}) AND {where}
            AND f.kind != 'skipped' ORDER BY f.time DESC, f.key DESC LIMIT {most}"""
        found = []
        for key, folder, path, *rest in self.db.execute(query, values):
            record = Record(key, os.fsdecode(folder + b"/" + path), *rest)
            found.append(record._replace(archived=bool(record.archived)))
        return found

    def current(
        self, kind: str, status: str = "", scopes: str = "", most: int = -1
    ) -> list[Record]:
        where = "f.kind = ? AND f.status = ? AND NOT f.archived AND r.key IS NULL"
        return self.records(where, kind, status, scopes=scopes, most=most)

    def skipped(self) -> list[tuple[str, str]]:
        """The files in view that are not searched, each with the reason."""
        query = f"""SELECT folder, path, status FROM file f JOIN tree t ON t.key = f.tree
            WHERE scope IN ({self.scopes}) AND kind = 'skipped' ORDER BY folder, path"""
        return [(os.fsdecode(b"/".join(row[:2])), row[2]) for row in self.db.execute(query)]

    def body(self, key: int) -> Body:
        if key not in self._bodies:
            query = "SELECT text, offset FROM body WHERE key = ?"
            text, offset = self.db.execute(query, (key,)).fetchone()
            self._bodies[key] = Body(text, passages.split(text, offset))
        return self._bodies[key]

    def update(self, with_sessions: bool) -> None:
        trees, view = self.view.trees(), self.view
        if with_sessions:
            base = os.path.dirname(view.store)
            trees.append(IndexedFolder("session", base, view.store, space=view.space))
        with self.db:
            keys = [self._follow(tree) for tree in trees]
            if self._changed:
                self.db.execute("DELETE FROM replaced")
                self.db.execute(_REPLACE)
        homes = set(map(storable, view.homes()))
        seen = []
        for key, tree in zip(keys, trees, strict=True):
            query = "SELECT key, home FROM scope WHERE tree = ?"
            for scope, home in self.db.execute(query, (key,)):
                if home in homes if tree.origin == "store" else self._in_project(tree, home):
                    seen.append(str(scope))
        self.scopes = ",".join(seen)
        for store in self._changed:
            overview.publish(self, store)

    def _in_project(self, tree: IndexedFolder, workspace: str) -> bool:
        if tree.origin != "session" or not workspace or self.view.everywhere:
            return True
        place, view = place_of(workspace), self.view
        known = any(row.name == view.project for row in view.projects.rows())
        return place == view.place or (known and view.projects.name_of(place) == view.project)

    def _follow(self, tree: IndexedFolder) -> int:
        name = json.dumps(tree)
        row = self.db.execute("SELECT key, cursor FROM tree WHERE name = ?", (name,)).fetchone()
        if not row:
            folders = os.fsencode(tree.folder), os.fsencode(tree.store)
            query = "INSERT INTO tree VALUES (NULL, ?, ?, ?, ?, ?, '')"
            row = self.db.execute(query, (name, tree.origin, *folders, tree.space)).lastrowid, ""
        key: int = row[0]
        if tree.origin == "store":
            # The cursor is taken first, so a write during the scan is seen again next time.
            cursor, paths = _changes(tree.folder, row[1])
            for path in sorted(filter(document.is_record, paths)):
                self._compare(key, tree, path, self._below(tree, path))
            if cursor != row[1]:
                self.db.execute("UPDATE tree SET cursor = ? WHERE key = ?", (cursor, key))
        elif tree.origin == "source":
            from cortexfs.memory import sources

            barred = tuple(self.view.instance.environment().values())
            self._compare(key, tree, "", sources.documents(tree.folder, barred))
        elif tree.origin == "session":
            self._compare(key, tree, "", sessions.journals(tree.folder))
        else:
            self._compare(key, tree, "", self._below(tree, ""))
        return key

    @staticmethod
    def _below(tree: IndexedFolder, path: str) -> Iterator[tuple[str, os.stat_result]]:
        with files.if_readable():
            found = os.lstat(f"{tree.folder}/{path}".rstrip("/"))
            if stat.S_ISDIR(found.st_mode):
                yield from files.walk(tree.folder, path, document.is_record)
            elif stat.S_ISREG(found.st_mode) and path:
                yield path, found

    def _compare(
        self, key: int, tree: IndexedFolder, top: str, present: Iterable[tuple[str, os.stat_result]]
    ) -> None:
        """Make what is indexed at and below `top` agree with what is `present`."""
        query, start = "SELECT path, key, stamp FROM file WHERE tree = ?", os.fsencode(top)
        if top:
            query += " AND path >= ?2 AND path < ?3 AND (path = ?2 OR path > ?4)"
        bounds = (start, start + b"0", start + b"/") if top else ()
        known = {row[0]: row[1:] for row in self.db.execute(query, (key, *bounds))}
        stale, fresh = [], []
        for path, found in present:
            file, stamp = known.pop(os.fsencode(path), (0, None))
            if stamp != files.stamp(found) or path == top:
                stale += [file] if file else []
                fresh.append((path, found))
        stale += [file for file, _ in known.values()]
        for file in sorted(stale):
            self._remove(file)
        settled = time.time_ns() - files.TICK_NS
        for path, found in fresh:
            self._add(key, tree, path, found, found.st_ctime_ns < settled)
        if stale or fresh:
            self._changed.add(tree.store)

    def _remove(self, key: int) -> None:
        for row in self.db.execute("SELECT * FROM body WHERE key = ?", (key,)).fetchall():
            query = "INSERT INTO words(words, rowid, body, about) VALUES ('delete', ?, ?, ?)"
            self.db.executemany(query, _rows(*row))
        for table in ("file", "body", "link"):
            self.db.execute(f"DELETE FROM {table} WHERE key = ?", (key,))

    def _scope(self, tree: int, home: str, project: str) -> int:
        if (tree, home) not in self._scope_keys:
            query = "INSERT OR IGNORE INTO scope VALUES (NULL, ?, ?, ?)"
            self.db.execute(query, (tree, home, project))
            query = "SELECT key FROM scope WHERE tree = ? AND home = ?"
            self._scope_keys[tree, home] = self.db.execute(query, (tree, home)).fetchone()[0]
        return self._scope_keys[tree, home]

    def _add(
        self, key: int, tree: IndexedFolder, path: str, found: os.stat_result, settled: bool
    ) -> None:
        one = document.read(tree, path, found.st_mtime_ns)
        scope, stamp = self._scope(key, one.home, one.project), files.stamp(found) * settled
        row = (scope, key, os.fsencode(path), stamp, *one[2:11])
        file = self.db.execute(f"INSERT INTO file VALUES (NULL{', ?' * len(row)})", row).lastrowid
        assert file
        body = (file, one.text, one.offset, one.about)
        self.db.execute("INSERT INTO body VALUES (?, ?, ?, ?)", body)
        self.db.executemany("INSERT INTO words(rowid, body, about) VALUES (?, ?, ?)", _rows(*body))
        for target in one.supersedes:
            self.db.execute("INSERT OR IGNORE INTO link VALUES (?, ?)", (file, target))

    def drop_outside(self) -> None:
        """Forget the repositories and sources, after their project has changed. They come back."""
        with self.db:
            trees = "SELECT key FROM tree WHERE origin IN ('repo', 'source')"
            for (key,) in self.db.execute(
                f"SELECT key FROM file WHERE tree IN ({trees})"
            ).fetchall():
                self._remove(key)


def path_of(instance: Instance) -> str:
    return f"{instance.private()}/memory/index.db"


def _open(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    try:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        db.execute("PRAGMA synchronous = NORMAL")
        if version != _VERSION:
            db.executescript(f"BEGIN; {_SCHEMA} COMMIT;")  # Fails on another version's tables.
    except sqlite3.Error:
        db.close()
        raise
    return db


def consult(
    view: MemoryScope, ask: Callable[[Index], T], *, with_sessions: bool = False, anew: bool = False
) -> T:
    """Ask a fresh index something. `ask` is run again if the index proves to be damaged."""
    path = path_of(view.instance)
    os.stat(view.instance.home())  # The mount makes a user's folders at the first look.
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)

    def attempt(from_nothing: bool) -> T:
        for name in (path, f"{path}-journal") if from_nothing else ():
            with suppress(FileNotFoundError):
                os.unlink(name)
        with closing(_open(path)) as db:
            index = Index(db, view)
            index.update(with_sessions)
            return ask(index)

    with open(f"{path}.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Damage that SQLite does not notice shows as a row that is missing or of the wrong type.
        with suppress(sqlite3.DatabaseError, LookupError, TypeError, ValueError):
            return attempt(anew)
        try:
            return attempt(True)
        except sqlite3.DatabaseError as error:
            cause = f"cannot build the memory index {path}: {error}"
            raise CtxError("EIO", cause, "check the disk's space; no record is lost") from None


def refresh(view: MemoryScope) -> None:
    """Bring state.md up to date after a write. The write stands even if this fails."""
    with suppress(CtxError, OSError):
        consult(view, lambda index: None)
