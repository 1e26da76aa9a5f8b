"""Store one workspace's checkpoints in SQLite: contents and trees by hash, and the runs.

A git repository would not do, since git applies attributes and filters, keeps only one mode bit,
and skips nested repositories.
"""

import hashlib
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Literal, NamedTuple

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import fnv1a
from cortexfs.service.instance import Instance

MAX_RUNS, MAX_AGE_DAYS = 50, 30
# Pruning walks every tree, so it waits until there are this many extra runs.
_PRUNE_SLACK = 10

_SCHEMA = """
pragma auto_vacuum = full;
pragma journal_mode = wal;
create table if not exists objects (hash blob primary key, data blob not null);
create table if not exists folders (path blob primary key, record blob not null);
create table if not exists runs (
    number integer primary key autoincrement, id text, agent text, session text, time real,
    rules blob, before blob, after blob, undoes text
);
"""


class TreeEntry(NamedTuple):
    """One entry of a folder in a checkpoint."""

    kind: Literal["file", "link", "folder", "large", "ignored", "unreadable"]
    mode: int
    hash: bytes
    """The hash of the content or tree. If that is not stored, a stamp that shows a change."""

    @property
    def is_stored(self) -> bool:
        """Whether the content is stored, so that it can be restored."""
        return self.kind in ("file", "link", "folder")


class RunSpan(NamedTuple):
    """A run, or an undo, with the trees before and after it."""

    number: int
    id: str
    agent: str
    session: str
    time: float
    rules: bytes
    before: bytes
    after: bytes | None
    """None while the run is in progress, or if a crash ended it."""
    undoes: str


Tree = dict[bytes, TreeEntry]

_decode_tree = msgspec.msgpack.Decoder(Tree).decode


class CheckpointDatabase:
    """The checkpoints of one workspace. It is valid only inside `open_database`."""

    def __init__(self, db: sqlite3.Connection, workspace: str) -> None:
        self.db = db
        self.workspace = workspace

    def put(self, data: bytes) -> bytes:
        """Store data under its hash, and return the hash."""
        digest = hashlib.sha256(data).digest()
        if not self.db.execute("select 1 from objects where hash = ?", (digest,)).fetchone():
            self.db.execute("insert into objects values (?, ?)", (digest, zlib.compress(data, 1)))
        return digest

    def get(self, digest: bytes) -> bytes:
        row = self.db.execute("select data from objects where hash = ?", (digest,)).fetchone()
        if row is None:
            raise sqlite3.DatabaseError("an object is missing")
        return zlib.decompress(row[0])

    def put_tree(self, tree: Tree) -> bytes:
        return self.put(msgspec.msgpack.encode(dict(sorted(tree.items()))))

    def tree(self, digest: bytes) -> Tree:
        return _decode_tree(self.get(digest))

    def begin(
        self, who: tuple[str, str, str], rules: bytes, before: bytes, undoes: str = ""
    ) -> int:
        """Record a run's start and return its number. `who` is its id, agent and session."""
        row = (*who, time.time(), rules, before, undoes)
        insert = "insert into runs values (null, ?, ?, ?, ?, ?, ?, null, ?)"
        return self.db.execute(insert, row).lastrowid or 0

    def finish(self, number: int, after: bytes) -> None:
        """Record a run's end. A run that changed nothing is dropped, so it hides no other."""
        self.db.execute("update runs set after = ? where number = ?", (after, number))
        self.db.execute("delete from runs where before = after")

    def spans(self) -> list[RunSpan]:
        """Return the recorded runs, newest first."""
        return [RunSpan(*row) for row in self.db.execute("select * from runs order by number desc")]

    def prune(self) -> None:
        """Delete old runs, and the objects that no remaining run refers to."""
        spans, oldest = self.spans(), time.time() - MAX_AGE_DAYS * 86400
        recent = [span for at, span in enumerate(spans[:MAX_RUNS]) if span.time > oldest or not at]
        few_extra = len(recent) == MAX_RUNS and len(spans) < MAX_RUNS + _PRUNE_SLACK
        if len(recent) == len(spans) or few_extra:
            return
        self.db.execute("delete from runs where number < ?", (recent[-1].number,))
        live = {span.rules for span in recent}
        trees = {root for span in recent for root in (span.before, span.after) if root}
        seen: set[bytes] = set()
        while trees:
            seen.add(digest := trees.pop())
            for entry in self.tree(digest).values():
                is_new_tree = entry.kind == "folder" and entry.hash not in seen
                (trees if is_new_tree else live).add(entry.hash)
        live |= seen
        dead = [row for row in self.db.execute("select hash from objects") if row[0] not in live]
        self.db.executemany("delete from objects where hash = ?", dead)
        self.db.execute("delete from folders")  # This cache may refer to deleted objects.


def path_of(instance: Instance, workspace: str) -> str:
    return f"{instance.private()}/checkpoints/{fnv1a(workspace)}.db"


def _remove_unused_databases(folder: str) -> None:
    for entry in os.scandir(folder):
        with suppress(OSError):
            if entry.stat().st_mtime < time.time() - 3 * MAX_AGE_DAYS * 86400:
                os.unlink(entry.path)


@contextmanager
def open_database(instance: Instance, workspace: str) -> Iterator[CheckpointDatabase]:
    """Open the workspace's database for one transaction. Other processes wait for it to end."""
    path = path_of(instance, workspace)
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        _remove_unused_databases(os.path.dirname(path))
    try:
        with closing(sqlite3.connect(path, timeout=600, isolation_level=None)) as db:
            if not db.execute("select 1 from sqlite_master where name = 'runs'").fetchone():
                db.executescript(_SCHEMA)
            db.execute("pragma synchronous = normal")
            db.execute("begin immediate")
            yield CheckpointDatabase(db, workspace)
            db.commit()
    except (sqlite3.Error, zlib.error, msgspec.DecodeError) as error:
        remedy = f"free some disk space; if the file is damaged, remove {path}"
        cause = f"the workspace's checkpoints are unusable: {error}"
        raise CtxError("EIO", cause, remedy) from None
