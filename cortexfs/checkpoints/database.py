"""Store one workspace's checkpoints in SQLite: contents and trees by hash, and the runs.

A git repository would not do, since git applies attributes and filters, keeps only one mode bit,
and skips nested repositories.
"""

import glob
import hashlib
import os
import sqlite3
import stat
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Literal, NamedTuple

import msgspec

from cortexfs.abi.limits import MIB
from cortexfs.abi.names import fnv1a
from cortexfs.checkpoints.call_kinds import CallKind
from cortexfs.checkpoints.connections import connect
from cortexfs.checkpoints.ignore_rules import Rules, outer_rules
from cortexfs.host import files
from cortexfs.service.instance import Instance

MAX_RUNS, MAX_AGE_DAYS = 50, 30
MAX_STORED_BYTES = 4096 * MIB
APPLY_PREFIX, REWIND_PREFIX = "apply-", "rewind-"
# Pruning walks every tree, so it waits until there are this many extra runs, or this much growth.
_PRUNE_SLACK, _PRUNE_SLACK_MIB = 10, 512
# CLOCK_REALTIME_COARSE, which stamps files. A file made after a run began is never older by it.
FILE_CLOCK = 5

_KEPT_LOG_BYTES = 4 * MIB
_WAL = "pragma auto_vacuum = full; pragma journal_mode = wal;"
_SCHEMA = """
begin immediate;
create table if not exists objects (hash blob primary key, data blob not null);
create table if not exists folders (path blob primary key, record blob not null);
create table if not exists runs (
    number integer primary key autoincrement, id text, agent text, session text, time real,
    rules blob, before blob, after blob, undoes text
);
create table if not exists intervals (run integer, kind text, began real, ended real, changes blob);
create table if not exists progress (run integer primary key, tree blob, time real);
create table if not exists positions (run integer, agent text, session text, data blob);
commit;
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


def unstored_entry(
    kind: Literal["large", "ignored", "unreadable"], info: os.stat_result
) -> TreeEntry:
    stamp = repr((info.st_mtime_ns, info.st_size)).encode()
    return TreeEntry(kind, stat.S_IMODE(info.st_mode), stamp)


_REASONS = {"ignored": "ignored and not stored", "large": "too large", "unreadable": "unreadable"}


class Change(NamedTuple):
    """One path's entries in two checkpoints. An entry is None where the path does not exist."""

    path: bytes
    old: TreeEntry | None
    new: TreeEntry | None

    @property
    def name(self) -> str:
        return os.fsdecode(self.path)

    @property
    def how(self) -> str:
        return "added" if not self.old else "deleted" if not self.new else "changed"

    @property
    def has_file(self) -> bool:
        """Whether either side is other than a folder, as when a folder has replaced a file."""
        return any(entry and entry.kind != "folder" for entry in (self.old, self.new))

    @property
    def uncovered(self) -> str:
        """The reason why the change cannot be undone, or "" if it can."""
        entry = self.old or self.new
        return _REASONS.get(entry.kind, "") if entry else ""


class Interval(NamedTuple):
    """A time during which a run may have written, with all that changed in it."""

    run: int
    kind: CallKind
    began: float
    ended: float
    changes: list[Change]


class RunSpan(NamedTuple):
    """A run, an undo or an apply, with the tree before it. Its intervals hold what it changed."""

    number: int
    id: str
    agent: str
    session: str
    time: float
    rules: bytes
    before: bytes
    after: bytes | None
    """None until it has ended, and then the same as `before`."""
    undoes: str

    @property
    def is_apply(self) -> bool:
        return self.id.startswith(APPLY_PREFIX)

    @property
    def is_unfinished_undo(self) -> bool:
        return bool(self.undoes) and self.after is None


class Position(NamedTuple):
    """The state of a session's files at one place in its journal. It ties checkpoints to steps."""

    seq: int
    """The number of the session's last event by then."""
    time: float
    tree: bytes
    rules: bytes
    starts: int = 0
    """In a private copy, one more than the number of its syncs. `head` and `branch` are its own."""
    head: str = ""
    branch: str = ""


Tree = dict[bytes, TreeEntry]
Opener = Callable[[], AbstractContextManager["CheckpointDatabase"]]

_decode_changes = msgspec.msgpack.Decoder(list[Change]).decode
_decode_tree = msgspec.msgpack.Decoder(Tree).decode


class CheckpointDatabase:
    """The checkpoints of one workspace. It is valid only inside `open_database`."""

    is_limited = True
    """Whether a scan gives up on a workspace that is too large."""
    stores_ignored = True
    """Whether a scan also stores ignored and large files, as far as the budget goes."""

    def __init__(self, db: sqlite3.Connection, path: str, workspace: str) -> None:
        self.db = db
        self.path = path
        self.workspace = workspace

    def outer_rules(self, folder: bytes) -> Rules | None:
        """Return the ignore rules of the repository at `folder`, which is empty for the top."""
        return outer_rules(os.path.normpath(f"{self.workspace}/{os.fsdecode(folder)}"))

    def is_ignored(self, path: bytes) -> bool | None:
        """Return whether a path is ignored whatever the rules say, or None if they decide."""
        return None

    def has(self, digest: bytes) -> bool:
        return bool(self.db.execute("select 1 from objects where hash = ?", (digest,)).fetchone())

    def put(self, data: bytes) -> bytes:
        """Store data under its hash, and return the hash."""
        digest = hashlib.sha256(data).digest()
        if not self.has(digest):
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

    def kept_file(self, path: bytes, entry: TreeEntry) -> str:
        """Return where a version of a large file is kept, if it is."""
        return f"{self.path}.kept-{hashlib.sha256(path + entry.hash).hexdigest()[:32]}"

    def kept_files(self) -> list[str]:
        return glob.glob(f"{glob.escape(self.path)}.kept-*")

    def replaced_files(self) -> set[str]:
        """Return the kept files that an undo of some run would bring back."""
        changes = (change for interval in self.intervals() for change in interval.changes)
        return {
            self.kept_file(path, old) for path, old, _ in changes if old and old.kind == "large"
        }

    def covers(self, change: Change) -> bool:
        """Whether a change can be undone."""
        if change.uncovered != _REASONS["large"]:
            return not change.uncovered
        return not change.old or os.path.exists(self.kept_file(change.path, change.old))

    def begin(
        self, who: tuple[str, str, str], rules: bytes, before: bytes, undoes: str = ""
    ) -> int:
        """Record a run's start and return its number. `who` is its id, agent and session."""
        row = (*who, time.clock_gettime(FILE_CLOCK), rules, before, undoes)
        insert = "insert into runs values (null, ?, ?, ?, ?, ?, ?, null, ?)"
        return self.db.execute(insert, row).lastrowid or 0

    def finish(self, number: int, after: bytes) -> None:
        """Record a run's end. A run that changed nothing is dropped, so it hides no other."""
        self.db.execute("update runs set after = ? where number = ?", (after, number))
        self.db.execute("delete from progress where run = ?", (number,))
        now = time.time()
        self.db.execute("update intervals set ended = min(ended, ?) where run = ?", (now, number))
        empty = "before = after and number not in (select run from intervals)"
        self.db.execute(f"delete from runs where {empty}")

    def set_rules(self, number: int, rules: bytes) -> None:
        self.db.execute("update runs set rules = ? where number = ?", (rules, number))

    def add_interval(self, interval: Interval) -> None:
        if interval.changes:
            row = (*interval[:4], msgspec.msgpack.encode(interval.changes))
            self.db.execute("insert into intervals values (?, ?, ?, ?, ?)", row)

    def drop_changes(self, number: int, paths: set[bytes]) -> None:
        """Take out of a span's last interval the steps that were stored, and then not written."""
        query = "select rowid, changes from intervals where run = ? order by rowid desc"
        if paths and (row := self.db.execute(query, (number,)).fetchone()):
            kept = [change for change in _decode_changes(row[1]) if change.path not in paths]
            if kept:
                update = "update intervals set changes = ? where rowid = ?"
                self.db.execute(update, (msgspec.msgpack.encode(kept), row[0]))
            else:
                self.db.execute("delete from intervals where rowid = ?", row[:1])

    def intervals(self) -> list[Interval]:
        """Return those of all runs, oldest first."""
        rows = self.db.execute("select * from intervals order by rowid")
        return [Interval._make((*row[:4], _decode_changes(row[4]))) for row in rows]

    def set_progress(self, number: int, tree: bytes, moment: float) -> None:
        self.db.execute("insert or replace into progress values (?, ?, ?)", (number, tree, moment))

    def progress(self, span: RunSpan) -> tuple[bytes, float]:
        """Return the last tree that an open run saw, and when."""
        rows = self.db.execute("select tree, time from progress where run = ?", (span.number,))
        return rows.fetchone() or (span.before, span.time)

    def open_span(self, who: tuple[str, str, str]) -> RunSpan | None:
        query = "select * from runs where (id, agent, session) = (?, ?, ?) and after is null"
        row = self.db.execute(f"{query} order by number desc", who).fetchone()
        return RunSpan(*row) if row else None

    def add_position(self, span: RunSpan, position: Position) -> None:
        row = span.number, span.agent, span.session, msgspec.msgpack.encode(position)
        self.db.execute("insert into positions values (?, ?, ?, ?)", row)

    def positions(self, agent: str, session: str) -> list[Position]:
        """Return those of one session, oldest first."""
        query = "select data from positions where (agent, session) = (?, ?) order by rowid"
        rows = self.db.execute(query, (agent, session))
        return [msgspec.msgpack.decode(data, type=Position) for (data,) in rows]

    def last_number(self) -> int:
        """Return the number of the last span that began, even if it was dropped since."""
        row = self.db.execute("select seq from sqlite_sequence where name = 'runs'").fetchone()
        return int(row[0]) if row else 0

    def folders(self) -> list[bytes]:
        """Return the folders that scans have met. Some may be gone."""
        return [path for (path,) in self.db.execute("select path from folders")]

    def folders_version(self) -> object:
        """Return a value that changes with the cache of folders. Each write takes a new rowid."""
        query = "select (select count(*) from folders), (select max(rowid) from folders)"
        return self.db.execute(query).fetchone()

    def commit_durably(self) -> None:
        """Put all that is stored on disk, before the only other copy of it is replaced."""
        self.db.commit()
        self.db.execute("pragma wal_checkpoint(full)")
        self.db.execute("begin immediate")

    def spans(self) -> list[RunSpan]:
        """Return the recorded runs, newest first."""
        return [RunSpan(*row) for row in self.db.execute("select * from runs order by number desc")]

    def _size(self) -> int:
        query = "select page_count * page_size from pragma_page_count, pragma_page_size"
        return int(self.db.execute(query).fetchone()[0])

    def prune(self) -> None:
        """Delete old runs, and the objects that no remaining run refers to."""
        spans, oldest = self.spans(), time.time() - MAX_AGE_DAYS * 86400
        recent = [span for at, span in enumerate(spans[:MAX_RUNS]) if span.time > oldest or not at]
        few_extra = len(recent) == MAX_RUNS and len(spans) < MAX_RUNS + _PRUNE_SLACK
        is_due = len(recent) < len(spans) and not few_extra
        # An ignored log is stored again whenever it has grown, even if no run has changed it.
        pruned_mib = self.db.execute("pragma user_version").fetchone()[0]
        has_grown = self._size() // MIB > pruned_mib + _PRUNE_SLACK_MIB
        total = self._size() + sum(os.stat(path).st_blocks * 512 for path in self.kept_files())
        if total > MAX_STORED_BYTES and len(recent) > 1 and not has_grown:
            recent, is_due = recent[: len(recent) // 2], True
        if is_due:
            delete = "delete from runs where number < ? and after not null"
            self.db.execute(delete, (recent[-1].number,))
            self.db.execute("delete from intervals where run not in (select number from runs)")
        self.db.execute("delete from positions where run not in (select number from runs)")
        if is_due or has_grown:
            self._delete_unused_objects()

    def _delete_unused_objects(self) -> None:
        """The large files go at the next run's start, which knows their present versions."""
        recent = self.spans()
        changes = [change for interval in self.intervals() for change in interval.changes]
        live = {
            entry.hash for _, *pair in changes for entry in pair if entry and entry.kind != "folder"
        }
        live |= {span.rules for span in recent}
        trees = {span.before for span in recent}
        trees |= {self.progress(span)[0] for span in recent}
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
        used = self.db.execute("select total(length(data)) from objects").fetchone()[0]
        self.db.execute(f"pragma user_version = {int(used) // MIB}")


def path_of(instance: Instance, workspace: str) -> str:
    return f"{instance.private()}/checkpoints/{fnv1a(workspace)}.db"


def _missed_prefix(instance: Instance, workspace: str, agent: str) -> str:
    return f"{path_of(instance, workspace)}.missed {agent} "


def note_missed(instance: Instance, workspace: str, agent: str, session: str) -> None:
    """Remember that a run has no checkpoint. An empty file can be made even on a full disk."""
    with suppress(OSError):
        os.makedirs(os.path.dirname(path_of(instance, workspace)), 0o700, exist_ok=True)
        mark = _missed_prefix(instance, workspace, agent) + session
        os.close(os.open(mark, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))


def last_missed(instance: Instance, workspace: str, agent: str, session: str | None) -> float:
    """Return when the last run without a checkpoint began to write, or 0."""
    pattern = glob.escape(_missed_prefix(instance, workspace, agent)) + (session or "*")
    return max(map(os.path.getmtime, glob.glob(pattern)), default=0)


def _remove_unused_databases(folder: str) -> None:
    for entry in os.scandir(folder):
        with suppress(OSError):
            # A kept file has the modification time of its original.
            if entry.stat().st_ctime < time.time() - 3 * MAX_AGE_DAYS * 86400:
                os.unlink(entry.path)


def _create(path: str) -> None:
    os.makedirs(folder := os.path.dirname(path), 0o700, exist_ok=True)
    _remove_unused_databases(folder)
    with suppress(OSError), files.locked(folder):  # Connecting will report a failure.
        if not os.path.exists(path):
            # If the user has removed the file, a runtime may still hold its log.
            for suffix in ("-wal", "-shm"):
                files.remove_if_exists(path + suffix)
            os.mknod(path, 0o600)


def open_database(
    instance: Instance, workspace: str, *, is_kept: bool = False
) -> AbstractContextManager[CheckpointDatabase]:
    """Open the workspace's database for one transaction. Other processes wait for it to end.

    With `is_kept`, the connection stays open for the next one.
    """
    path = path_of(instance, workspace)
    if not os.path.exists(path):
        _create(path)
    return open_file(path, workspace, is_kept=is_kept)


def create_tables(db: sqlite3.Connection, *, is_wal: bool = True) -> None:
    db.execute("pragma synchronous = normal")
    if not db.execute("select 1 from sqlite_master where name = 'positions'").fetchone():
        db.executescript(_WAL + _SCHEMA if is_wal else _SCHEMA)


@contextmanager
def open_file(path: str, workspace: str, *, is_kept: bool = False) -> Iterator[CheckpointDatabase]:
    what = "the workspace's checkpoints are unusable"
    with connect(path, what, f"remove {path}*", is_kept=is_kept) as db:
        create_tables(db)
        # While a runtime keeps a connection, no closing syncs the log, or gives its space back.
        db.execute("pragma synchronous = full")
        db.execute(f"pragma journal_size_limit = {_KEPT_LOG_BYTES}")
        db.execute("begin immediate")
        yield CheckpointDatabase(db, path, workspace)
        db.commit()


def stored_spans(path: str) -> list[RunSpan]:
    """Return the runs of a database, without waiting for its lock. This works on a full disk."""
    for mode in ("normal", "exclusive"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=1)) as db:
            db.execute(f"pragma locking_mode = {mode}")
            return CheckpointDatabase(db, path, "").spans()
    return []
