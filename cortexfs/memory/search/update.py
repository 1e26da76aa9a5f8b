"""Bring the search index up to date with the files.

For a store, the mount reports which paths have changed since a cursor. Repositories, sources and
sessions are scanned, and compared by size and timestamps.

An update is either bounded or in bulk. A bounded one gives up on a folder that needs more than a
moment's work, so that an agent can go on with what is indexed. A bulk update commits in batches,
which others may read meanwhile.

The mount records the last 4,096 changed paths of each memory folder, so the next search sees a
write by any program. A folder is scanned in full only after a restart, or when that record
overflows. Sources and in-repo records are checked by their modification times at each search.
"""

import errno
import json
import os
import sqlite3
import stat
import time
from collections.abc import Iterable, Iterator

from cortexfs.host import files
from cortexfs.memory import session_journals, terms
from cortexfs.memory.records import PREFERENCES, SESSIONS, timestamp
from cortexfs.memory.scope import IndexedFolder, MemoryScope, Progress
from cortexfs.memory.search import document, passages
from cortexfs.memory.search.passages import BITS

# The limits of a bounded update, for each folder.
MAX_SCANNED = 1000
MAX_READ = 300
_MAX_READ_BYTES = 1 << 20
_BATCH = 1000
_REPORTED = 100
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
_CHANGES_XATTR = "user.cortexfs.changes."


def _rows(
    key: int, code: bool, offset: int, about: str, text: str
) -> Iterator[tuple[int, str, str, str]]:
    context: dict[str, tuple[str, str]] = {}
    spans = passages.split(text, offset, code)[: 1 << BITS - 1]
    for number, (start, end, headings) in enumerate(spans):
        if headings not in context:
            outer, _, name = headings.rpartition(" ") if code else (headings, "", "")
            context[headings] = terms.indexed(f"{about} {outer}"), terms.indexed(name)
        yield key << BITS | number, terms.indexed(text[start:end]), *context[headings]


def _changes(store: str, cursor: str) -> tuple[str, set[str]]:
    """Return the mount's new cursor for a store, and the paths that changed since `cursor`."""
    paths: set[str] = set()
    while True:
        try:
            answer = os.getxattr(store, _CHANGES_XATTR + cursor, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENODATA, errno.ENOENT, errno.EACCES):
                return "", {""}
            raise
        cursor, *changed = os.fsdecode(answer).split("\0")[:-1]
        paths.update(changed)
        if len(answer) < 32_000:
            return cursor, paths


class IndexUpdate:
    """The writer of the index. `with_index` makes one while it holds the index's lock."""

    def __init__(self, db: sqlite3.Connection, scope: MemoryScope, unneeded: str = "") -> None:
        """`unneeded` is a session whose new turns alone are not worth a commit."""
        self._db = db
        self._unneeded = unneeded and f"/{SESSIONS}/{unneeded}/"
        self._scope = scope
        self._key_of_home: dict[tuple[int, str], int] = {}
        self.changed_stores: set[str] = set()
        """The stores in which something other than a session has changed."""

    def bounded(self, trees: list[IndexedFolder]) -> list[IndexedFolder]:
        """Update what is quick to update, and return the folders that need more."""
        with self._db:
            behind = [tree for tree in trees if not self._sync_tree(tree, None)]
            query = """UPDATE file SET status = 'expired', expires = ''
                WHERE expires > '' AND expires <= ?"""
            if self._db.execute(query, (timestamp(),)).rowcount:
                self.changed_stores.add(self._scope.store)
        return behind

    def bulk(self, trees: list[IndexedFolder], progress: Progress) -> None:
        with self._db:
            for tree in trees:
                self._sync_tree(tree, progress)

    def _sync_tree(self, tree: IndexedFolder, progress: Progress | None) -> bool:
        """Index what has changed in a tree. With no `progress`, return False if that is much."""
        name = json.dumps(tree)
        row = self._db.execute("SELECT key, cursor FROM tree WHERE name = ?", (name,)).fetchone()
        if not row:
            folders = os.fsencode(tree.folder), os.fsencode(tree.store)
            query = "INSERT INTO tree VALUES (NULL, ?, ?, ?, ?, ?, '')"
            row = self._db.execute(query, (name, tree.origin, *folders, tree.space)).lastrowid, ""
        key: int = row[0]
        if tree.origin != "store":
            return self._sync_paths(key, tree, [""], progress)
        # Take the cursor first, so that a write during the scan is seen again next time.
        cursor, changed = _changes(tree.folder, row[1])
        paths = sorted(filter(document.is_record, changed))
        if self._unneeded and all(self._unneeded in path for path in paths):
            return True
        if not self._sync_paths(key, tree, paths, progress):
            for path in self._needed_first(tree):
                self._sync_paths(key, tree, [path], None)
            return False
        if cursor != row[1]:
            self._db.execute("UPDATE tree SET cursor = ? WHERE key = ?", (cursor, key))
        return True

    def _needed_first(self, tree: IndexedFolder) -> list[str]:
        """Return the paths of what every brief holds."""
        homes = [home.removeprefix(f"{tree.folder}/") for home in self._scope.homes()]
        inside = (home for home in homes if not home.startswith("/"))
        names = (PREFERENCES, "handoff", "lesson")
        return [PREFERENCES, *(f"{home}/{name}" for home in inside for name in names)]

    def _present(self, tree: IndexedFolder, top: str) -> Iterable[tuple[str, os.stat_result]]:
        if tree.origin == "source":
            from cortexfs.memory import sources

            excluded = tuple(self._scope.instance.environment().values())
            return sources.documents(tree.folder, excluded)
        if tree.origin == "session":
            return session_journals.journals(tree.folder)
        with files.if_readable():
            status = os.lstat(f"{tree.folder}/{top}".rstrip("/"))
            if stat.S_ISDIR(status.st_mode):
                return files.walk(tree.folder, top, document.is_record)
            if stat.S_ISREG(status.st_mode) and top:
                return [(top, status)]
        return []

    def _known(self, key: int, top: str, limit: int) -> dict[bytes, tuple[int, str]]:
        query, start = "SELECT path, key, stamp FROM file WHERE tree = ?", os.fsencode(top)
        if top:
            query += " AND path >= ?2 AND path < ?3 AND (path = ?2 OR path > ?4)"
        bounds = (start, start + b"0", start + b"/") if top else ()
        rows = self._db.execute(f"{query} LIMIT {limit}", (key, *bounds))
        return {row[0]: row[1:] for row in rows}

    def _sync_paths(
        self, key: int, tree: IndexedFolder, tops: list[str], progress: Progress | None
    ) -> bool:
        """Make the index match the files at and below `tops`, or do nothing and return False."""
        stale: set[int] = set()
        fresh: dict[str, os.stat_result] = {}
        scanned: set[str] = set()
        for top in tops:
            known = self._known(key, top, -1 if progress else MAX_SCANNED + 1)
            if not progress and len(known) > MAX_SCANNED:
                return False
            for path, status in self._present(tree, top):
                scanned.add(path)
                file, stamp = known.pop(os.fsencode(path), (0, ""))
                if stamp != files.stamp(status) or path == top:
                    stale.add(file)
                    fresh[path] = status
                if not progress and (len(scanned) > MAX_SCANNED or len(fresh) > MAX_READ):
                    return False
                if progress and len(scanned) % _REPORTED == 1:
                    progress("looking for records", len(scanned), 0)
            stale.update(file for file, _ in known.values())
        size = sum(status.st_size for status in fresh.values())
        if not progress and (size > _MAX_READ_BYTES or len(stale) > MAX_READ):
            return False
        for file in sorted(stale - {0}):
            self._remove(file, tree.store)
        settled = time.time_ns() - files.TICK_NS
        for number, (path, status) in enumerate(sorted(fresh.items()), 1):
            self._add(key, tree, path, status, status.st_ctime_ns < settled)
            if progress and number % _BATCH == 0:
                self._find_replaced()
                self._db.commit()
            if progress and (number % _REPORTED == 0 or number == len(fresh)):
                progress("indexing", number, len(fresh))
        if tree.store in self.changed_stores:
            self._find_replaced()
        return True

    def _find_replaced(self) -> None:
        self._db.execute("DELETE FROM replaced")
        self._db.execute(_FIND_REPLACED)

    def _remove(self, key: int, store: str) -> None:
        self.changed_stores.add(store)
        for row in self._db.execute("SELECT * FROM body WHERE key = ?", (key,)).fetchall():
            query = (
                "INSERT INTO words(words, rowid, body, about, name) VALUES ('delete', ?, ?, ?, ?)"
            )
            self._db.executemany(query, _rows(*row))
        for table in ("file", "body", "link"):
            self._db.execute(f"DELETE FROM {table} WHERE key = ?", (key,))

    def _scope_key(self, tree: int, home: str, project: str) -> int:
        if (tree, home) not in self._key_of_home:
            query = "INSERT OR IGNORE INTO scope VALUES (NULL, ?, ?, ?)"
            self._db.execute(query, (tree, home, project))
            query = "SELECT key FROM scope WHERE tree = ? AND home = ?"
            self._key_of_home[tree, home] = self._db.execute(query, (tree, home)).fetchone()[0]
        return self._key_of_home[tree, home]

    def _add(
        self, key: int, tree: IndexedFolder, path: str, status: os.stat_result, settled: bool
    ) -> None:
        db, parsed = self._db, document.read(tree, path, status.st_mtime_ns)
        # A file that has only just changed gets no stamp, so that the next scan reads it again.
        stamp = files.stamp(status) if settled else ""
        scope_key = self._scope_key(key, parsed.home, parsed.project)
        row = (scope_key, key, os.fsencode(path), stamp, *parsed.columns())
        file = db.execute(f"INSERT INTO file VALUES (NULL{', ?' * len(row)})", row).lastrowid
        assert file
        body = (file, parsed.is_code, parsed.offset, parsed.about, parsed.text)
        db.execute("INSERT INTO body VALUES (?, ?, ?, ?, ?)", body)
        db.executemany(
            "INSERT INTO words(rowid, body, about, name) VALUES (?, ?, ?, ?)", _rows(*body)
        )
        for target in parsed.supersedes:
            db.execute("INSERT OR IGNORE INTO link VALUES (?, ?)", (file, target))
        if parsed.kind != "session":
            self.changed_stores.add(tree.store)

    def drop_outside(self) -> None:
        """Remove all repositories and sources from the index, after a project was renamed or moved.

        They are indexed again at their next use.
        """
        self._drop("'repo', 'source'")

    def erase_removed(self) -> None:
        """Leave no word of a removed session in the file. FTS5 keeps them until it merges."""
        self._drop("'session'")
        with self._db:
            self._db.execute("INSERT INTO words(words) VALUES ('optimize')")

    def _drop(self, origins: str) -> None:
        with self._db:
            trees = f"SELECT key FROM tree WHERE origin IN ({origins})"
            query = f"SELECT key FROM file WHERE tree IN ({trees})"
            for (key,) in self._db.execute(query).fetchall():
                self._remove(key, self._scope.store)
