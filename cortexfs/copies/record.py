"""A copy's database: the checkpoints of its folder, its base, and what is known of its git.

The contents of a base are in the workspace's base store, so that a further copy stores nothing
again. That store only grows, and is removed with the workspace's last copy.
"""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import NamedTuple, TypeVar

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints import connections, database
from cortexfs.checkpoints.database import Change, CheckpointDatabase, Tree, TreeEntry
from cortexfs.checkpoints.differences import is_folder
from cortexfs.checkpoints.ignore_rules import Rules
from cortexfs.copies import marks
from cortexfs.copies.store import WorkspaceCopy

T = TypeVar("T")
Entries = dict[bytes, TreeEntry | None]


class GitStart(msgspec.Struct):
    """The state of the copy's git when the copy was made, or when a sync ended."""

    head: str
    """The user's commit."""
    tree: bytes
    """The checkpoint of the user's files, which differs from `head` by their uncommitted work."""
    tip: str
    """`head`, with the commits that the agent had made before the sync on top."""


class RefState(msgspec.Struct):
    """The refs of a repository, with the ids that they lead to."""

    head: str = ""
    branch: str = ""
    """The full name of the current branch, or "" if HEAD is detached or has no commit."""
    refs: dict[str, str] = {}
    stashes: list[str] = []
    submodules: dict[str, str] = {}
    """The commit of each submodule's HEAD, by the path of its git directory in this one."""


class MergePlan(msgspec.Struct):
    """How to bring the changes of one side, the copy or the real tree, to the other."""

    steps: list[Change] = []
    """Each step changes the entry that the target has into the wanted one."""
    taken: list[Change] = []
    """The incoming changes that the target has once the steps are done."""
    conflicts: dict[bytes, str] = {}
    """The paths that could not be merged, with the reason."""
    marked: list[bytes] = []
    """Those of the conflicts for which a step writes conflict markers."""


class UnfinishedApply(msgspec.Struct, tag=True):
    """An apply that has begun to write."""

    id: str
    plan: MergePlan
    ignored: list[bytes]
    """Which of the plan's taken changes are of ignored files."""


class UnfinishedSync(msgspec.Struct, tag=True):
    """A sync that has begun to write, with the state of the real tree that it brings."""

    plan: MergePlan
    tree: bytes
    rules: bytes
    refs: RefState
    own_tree: bytes
    """The checkpoint of the copy before the sync."""
    replaced: list[bytes]
    """The ignored files and folders that the agent has left alone, and that are brought again."""
    kept: list[bytes]
    """The others."""


class BaseMove(NamedTuple):
    """What an apply, or an undo of one, has done to the base."""

    files: list[Change]
    ignored: list[Change]


class CopyRecord(msgspec.Struct):
    """All that is known about a copy's files. A field named after a larger value holds its hash."""

    base: bytes = b""
    rules: bytes = b""
    """The real tree's ignore rules, as of the base."""
    ignored: bytes = b""
    """The base of the ignored files, but for those in a snapshot."""
    made: float = 0
    moves: dict[str, BaseMove] = {}
    """By the id of each apply, what an undo of it must take back."""
    unfinished: UnfinishedApply | UnfinishedSync | None = None
    unresolved: dict[bytes, int] = {}
    """The conflicts of syncs. One without markers has the time of the file as it was left."""
    shown: tuple[bytes, int] | None = None
    """The checkpoint that a diff last showed, and the number of the last run before that."""
    starts: list[GitStart] = []
    users_refs: bytes = b""
    """The `RefState` of each start."""
    replayed: list[str] = []
    """The agent's commits as a sync has rewritten them. They hold no work of the user's."""
    on_branch: bytes = b""
    """A hash of the changes that were last put on a branch."""
    tips_on_branch: list[str] = []
    taken: str = ""
    """The version of its files that a take has last landed."""
    own_tips: tuple[bytes, dict[str, str]] | None = None
    """A cache: a hash of the stamps of the refs' files, and the refs with the agent's commits."""


class BaseStore(CheckpointDatabase):
    """The checkpoints of a real tree from which its copies start."""

    is_limited = stores_ignored = False

    def put(self, data: bytes) -> bytes:
        """Nothing is compressed, as that would take as long as the rest of making a first copy."""
        row = hashlib.sha256(data).digest(), zlib.compress(data, 0)
        self.db.execute("insert or ignore into objects values (?, ?)", row)
        return row[0]


class CopyDatabase(CheckpointDatabase):
    """The database of one copy. It is valid only inside `open_copy`."""

    is_limited = stores_ignored = False

    def __init__(self, db: sqlite3.Connection, bases: BaseStore, copy: WorkspaceCopy) -> None:
        super().__init__(db, copy.database, copy.tree)
        self.copy, self._bases = copy, bases
        self._trees: dict[bytes, Tree] = {}
        db.execute("create table if not exists record (data blob)")
        row = db.execute("select data from record").fetchone()
        self._stored: bytes = row[0] if row else b""
        self.record = msgspec.msgpack.decode(row[0], type=CopyRecord) if row else CopyRecord()

    def has(self, digest: bytes) -> bool:
        return super().has(digest) or self._bases.has(digest)

    def get(self, digest: bytes) -> bytes:
        return super().get(digest) if super().has(digest) else self._bases.get(digest)

    def store(self, value: object) -> bytes:
        return self.put(msgspec.msgpack.encode(value))

    def load(self, digest: bytes, shape: type[T]) -> T:
        """Return a value that `store` has stored, or an empty one."""
        return msgspec.msgpack.decode(self.get(digest), type=shape) if digest else shape()

    def entry_in(self, tree: bytes, path: bytes) -> TreeEntry | None:
        """Return the entry at a path of a checkpoint."""
        entry: TreeEntry | None = TreeEntry("folder", 0, tree)
        for name in path.split(b"/"):
            if not entry or not is_folder(entry):
                return None
            if entry.hash not in self._trees:
                self._trees[entry.hash] = self.tree(entry.hash)
            entry = self._trees[entry.hash].get(name)
        return entry

    def outer_rules(self, folder: bytes) -> Rules | None:
        """These are the real tree's, since we run no git in a repository of the agent's."""
        rules = self.load(self.record.rules, Rules)
        if not folder:
            return Rules({}, rules.outside, rules.tracked)
        return Rules({}, *rules.nested[folder]) if folder in rules.nested else None

    def is_ignored(self, path: bytes) -> bool | None:
        """The base decides for a path that it has, so a new rule hides no change to such a file."""
        if not self.record.base:
            return False  # A commit has just been checked out, so git tracks every file.
        entry = self.entry_in(self.record.base, path)
        return entry.kind == "ignored" if entry else None

    def prune(self) -> None:
        """A copy keeps every run, until it is dropped."""

    def save(self) -> None:
        if (data := msgspec.msgpack.encode(self.record)) != self._stored:
            self.db.execute("delete from record")
            self.db.execute("insert into record values (?)", (data,))
            self._stored = data

    def commit_durably(self) -> None:
        self.save()
        super().commit_durably()


class _UnstoredDatabase(CopyDatabase):
    """Keeps in memory the contents that are put into it."""

    def __init__(self, db: sqlite3.Connection, bases: BaseStore, copy: WorkspaceCopy) -> None:
        super().__init__(db, bases, copy)
        self._added: dict[bytes, bytes] = {}

    def has(self, digest: bytes) -> bool:
        return digest in self._added or super().has(digest)

    def get(self, digest: bytes) -> bytes:
        return self._added[digest] if digest in self._added else super().get(digest)

    def put(self, data: bytes) -> bytes:
        if not self.has(digest := hashlib.sha256(data).digest()):
            self._added[digest] = data
        return digest


def _connect(copy: WorkspaceCopy, path: str) -> AbstractContextManager[sqlite3.Connection]:
    remedy = f"save what you need from {copy.tree}, and then: {copy.command('discard')}"
    return connections.connect(path, f"the private copy of {copy.session} is unusable", remedy)


@contextmanager
def open_bases(copy: WorkspaceCopy) -> Iterator[BaseStore]:
    """Open the base store of the copy's workspace for one transaction."""
    with _connect(copy, path := f"{copy.snapshots}/base.db") as db:
        db.execute("pragma page_size = 16384")
        db.execute("pragma cache_size = -16384")
        # Without a write-ahead log it can be read on a full disk.
        database.create_tables(db, is_wal=False)
        db.execute("begin immediate")
        yield BaseStore(db, path, copy.workspace)
        db.commit()


@contextmanager
def _in_transaction(copy: WorkspaceCopy, db: sqlite3.Connection) -> Iterator[CopyDatabase]:
    with _connect(copy, path := f"{copy.snapshots}/base.db") as bases:
        db.execute("begin immediate")
        yield (opened := CopyDatabase(db, BaseStore(bases, path, copy.workspace), copy))
        opened.save()
        db.commit()


@contextmanager
def open_new(copy: WorkspaceCopy) -> Iterator[CopyDatabase]:
    """Make a copy's database. The copy counts as made once this has ended well."""
    with _connect(copy, partial := f"{copy.folder}/new.db") as db:
        database.create_tables(db)
        with _in_transaction(copy, db) as opened:
            yield opened
    copy.save()
    os.rename(partial, copy.database)


def _check_made(copy: WorkspaceCopy) -> None:
    if not copy.is_made:
        why = "no run has started" if copy.has_start else "it was discarded"
        cause = f"the private copy of {copy.session} has no files, since {why}"
        raise CtxError("ENODATA", cause, "its next run makes them")


@contextmanager
def open_copy(copy: WorkspaceCopy) -> Iterator[CopyDatabase]:
    """Open a copy's database for one transaction. Other processes wait for it to end."""
    _check_made(copy)
    with _connect(copy, copy.database) as db:
        database.create_tables(db)
        try:
            with _in_transaction(copy, db) as opened:
                yield opened
        finally:
            if db.total_changes:
                marks.note_change(copy.folder)


def peek_at(copy: WorkspaceCopy, look: Callable[[CopyDatabase], T]) -> T:
    """Call `look` with the copy's database as it is now. Nobody waits, and nothing is stored."""
    _check_made(copy)
    path = f"{copy.snapshots}/base.db"
    try:
        with _connect(copy, copy.database) as db, _connect(copy, path) as bases:
            db.execute("pragma temp_store = memory")
            db.execute("begin")
            db.execute("create temp table folders (path blob primary key, record blob)")
            db.execute("insert into temp.folders select * from main.folders")
            return look(_UnstoredDatabase(db, BaseStore(bases, path, copy.workspace), copy))
    except CtxError as error:
        if error.code != "ENOSPC":
            raise
    return look_at(copy, look)


def look_at(copy: WorkspaceCopy, look: Callable[[CopyDatabase], T]) -> T:
    """Call `look` with the copy's database, or on a full disk with a twin of it in memory."""
    try:
        with open_copy(copy) as opened:
            return look(opened)
    except CtxError as error:
        if error.code != "ENOSPC":
            raise
    with _connect(copy, copy.database) as db, _connect(copy, ":memory:") as twin:
        with closing(db):
            # In this mode, SQLite keeps the index of its log in memory and not in a file.
            db.execute("pragma locking_mode = exclusive")
            db.backup(twin)
        with _in_transaction(copy, twin) as opened:
            return look(opened)
