"""Make a copy's files, duplicate them for a fork, and drop them.

A copy that must start from the tree as it is now, and run later, is made in two parts. `freeze`
takes all that no checkpoint stores, and `make` then adds the source files, which take longest.
"""

import os
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.checkpoints.database import TreeEntry, unstored_entry
from cortexfs.checkpoints.differences import edited
from cortexfs.checkpoints.scan import scan
from cortexfs.copies import git_directory, git_index, repository, snapshots
from cortexfs.copies.early_copiers import EarlyCopiers
from cortexfs.copies.early_copy import Copied
from cortexfs.copies.folder import FolderFiller
from cortexfs.copies.git_directory import Cleaner, UsersGit
from cortexfs.copies.ignored_copying import IgnoredCopier, flatten
from cortexfs.copies.real_tree import (
    RealTree,
    ignored_roots,
    read_real_tree,
    unstored_entries,
    users_refs,
)
from cortexfs.copies.record import (
    CopyDatabase,
    Entries,
    GitStart,
    RefState,
    open_bases,
    open_copy,
    open_new,
)
from cortexfs.copies.scratch_git import scratch_git
from cortexfs.copies.store import StartingCommit, WorkspaceCopy, new_id, renamed_git_folders
from cortexfs.host import files
from cortexfs.host.tree_copy import FOLDER, clone_tree, copy_file
from cortexfs.host.trees import remove_tree

_REPORT_SECONDS = 3
_TOO_LARGE = (
    "free some space, or work without --isolate; files that you make read-only"
    " (chmod -R a-w FOLDER) in an ignored folder are shared, and not copied"
)


class FrozenStart(msgspec.Struct):
    """The real tree as it was when a copy was frozen."""

    real: RealTree
    refs: RefState
    ignored: Entries
    large: Entries
    """The large files, as the copy has them."""


class _Progress:
    """Counts the files that any thread copies, and reports from the thread that made it."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report, self._thread = report, threading.get_ident()
        self._files = 0
        self._due = time.monotonic() + _REPORT_SECONDS
        self.is_stopped = False

    def advance(self) -> None:
        self._files += 1
        if self.is_stopped:
            raise CtxError("ECANCELED", "the copy is no longer wanted")
        if not self._files % 256:
            self.check()

    def check(self) -> None:
        if threading.get_ident() != self._thread:
            return
        text = ""
        if time.monotonic() > self._due:
            self._due = time.monotonic() + _REPORT_SECONDS
            text = f"making the private copy: {self._files:,} files so far"
        self._report(text)


class _Maker:
    """Makes the files of one copy."""

    def __init__(
        self, copy: WorkspaceCopy, skipped: Collection[str], clean: Cleaner, progress: _Progress
    ) -> None:
        self._copy, self._skipped, self._clean, self._progress = copy, skipped, clean, progress
        self._git = UsersGit.of(copy.workspace)
        self._refs = RefState()

    def _read_git(self) -> None:
        """Copy the git directory, again if a ref has moved meanwhile."""
        self._refs = users_refs(self._copy.workspace)
        while self._git:
            remove_tree(self._copy.git)
            git_directory.copy_directory(self._git, self._copy, self._clean)
            before, self._refs = self._refs, users_refs(self._copy.workspace)
            if before == self._refs:
                return
            self._progress.check()

    def _add_objects(self, taker: snapshots.Snapshots) -> None:
        if self._git:
            self._copy.object_stores = [git_directory.take_objects(self._git, taker)]
            git_directory.write_alternates(self._copy)
            is_linked = self._git.own != self._git.common
            if is_linked and self._refs.head and git_directory.has_reftable(self._copy.git):
                repository.point_head(self._copy, self._refs.branch, self._refs.head)

    def _check_out(
        self, start: StartingCommit, db: CopyDatabase, real: RealTree, ignored: IgnoredCopier
    ) -> None:
        """Start at a commit, with the ignored files of the real tree."""
        copy = self._copy
        with scratch_git(db) as scratch:
            scratch.check_out(start.commit, copy.tree, f"{copy.git}/index")
        db.record.base = scan(db, None, (), self._progress.advance)[0]
        roots = {}
        for root in ignored_roots(db, real.tree):
            if ignored.bring_path(root):
                roots[root] = db.entry_in(real.tree, root)
        db.record.base = edited(db, db.record.base, roots)

    def _move_head(self, start: StartingCommit, refs: RefState) -> None:
        copy = self._copy
        for name in repository.IN_PROGRESS:
            remove_tree(f"{copy.git}/{name}")
        refs.branch = start.branch if refs.refs.get(start.branch) == start.commit else ""
        refs.head = start.commit
        repository.point_head(copy, refs.branch, refs.head)

    def _read(self, copiers: EarlyCopiers | None = None) -> RealTree:
        copy = self._copy
        os.mkdir(copy.tree)
        os.chmod(copy.tree, os.stat(copy.workspace).st_mode & 0o777 | 0o700)
        if self._git:
            copy.git_at = self._git.own
            os.mkdir(f"{copy.tree}/.git")
            if copiers and not copy.start:
                copiers.begin(self._git, [*self._skipped, *renamed_git_folders(copy.workspace)])
        return read_real_tree(copy, self._skipped, self._read_git, self._progress.advance)

    def make(
        self, taker: snapshots.Snapshots, pool: ThreadPoolExecutor, copiers: EarlyCopiers
    ) -> None:
        copy = self._copy
        if copy.start and not self._git:
            cause = f"--from needs a repository, and {copy.workspace}/.git leads to none of its own"
            raise invalid(cause, "leave it out")
        real = self._read(copiers)
        objects, refs = pool.submit(self._add_objects, taker), self._refs
        with open_new(copy) as db:
            ignored = IgnoredCopier(copy, taker, pool, self._skipped)
            db.record.rules = real.rules
            if copy.start:
                objects.result()
                self._move_head(copy.start, refs)
                self._check_out(copy.start, db, real, ignored)
            else:
                ignored.take_early(n for n, e in db.tree(real.tree).items() if e.kind == "ignored")
                early = copiers.copied(self._progress.check)
                _copy_files(db, real, ignored, self._progress, early)
            ignored.finish(self._progress.check)
            objects.result()
            _record_start(db, refs, ignored.bases)

    def freeze(self, taker: snapshots.Snapshots, pool: ThreadPoolExecutor) -> None:
        copy, real = self._copy, self._read()
        objects = pool.submit(self._add_objects, taker)
        ignored = IgnoredCopier(copy, taker, pool, self._skipped)
        frozen = FrozenStart(real, self._refs, ignored.bases, {})
        with open_bases(copy) as bases:
            unstored = list(unstored_entries(bases, real.tree))
        for path, entry in unstored:
            if entry.kind == "ignored":
                ignored.bring_path(path)
            elif entry.kind == "large":
                frozen.large[path] = _copy_large_file(copy, path)
        ignored.finish()
        objects.result()
        copy.save()
        files.replace(copy.frozen_start, msgspec.msgpack.encode(frozen), durable=False)


def _copy_large_file(copy: WorkspaceCopy, path: bytes) -> TreeEntry | None:
    *above, name = os.fsdecode(path).split("/")
    with (
        suppress(FileNotFoundError, NotADirectoryError),
        files.open_folder(None, copy.workspace, *above) as source,
        files.open_or_create_folder(os.path.join(copy.tree, *above)) as target,
    ):
        if copy_file(source, target, os.fsencode(name)):
            return unstored_entry("large", os.lstat(name, dir_fd=target))
    return None


def _copy_files(
    db: CopyDatabase,
    real: RealTree,
    ignored: IgnoredCopier | None,
    progress: _Progress,
    early: Copied,
) -> None:
    filler = FolderFiller(db, real, ignored, progress.advance)
    filler.fill(early)
    db.record.base = edited(db, real.tree, filler.corrections)
    if db.copy.git_at:
        config = files.read_text(f"{db.copy.git}/config")
        is_sha256 = bool(re.search(r"(?im)^\s*objectformat\s*=\s*sha256", config))
        git_index.restamp(f"{db.copy.git}/index", is_sha256, filler.copied)


def _record_start(db: CopyDatabase, refs: RefState, ignored: Entries) -> None:
    record = db.record
    record.ignored, record.users_refs = db.store(ignored), db.store([refs])
    record.starts = [GitStart(refs.head, record.base, refs.head)]
    record.made = time.time()
    if db.copy.git_at:
        record.own_tips = repository.refs_stamp(db.copy), {}


def _add_source_files(copy: WorkspaceCopy, progress: _Progress) -> None:
    """Finish a frozen copy. If this fails, the copy stays frozen, and it can be repeated."""
    try:
        frozen = msgspec.msgpack.decode(Path(copy.frozen_start).read_bytes(), type=FrozenStart)
    except msgspec.DecodeError:
        cause = f"the starting point of {copy.session} is damaged"
        raise CtxError("EIO", cause, f"start afresh: {copy.command('discard')}") from None
    for ending in ("", "-wal", "-shm"):
        files.remove_if_exists(f"{copy.folder}/new.db{ending}")
    with open_new(copy) as db:
        db.record.rules = frozen.real.rules
        _copy_files(db, frozen.real, None, progress, {})
        db.record.base = edited(db, db.record.base, frozen.large)
        if copy.is_flat:
            make_flat(copy)
        _record_start(db, frozen.refs, frozen.ignored)
    os.unlink(copy.frozen_start)


@contextmanager
def _all_or_nothing(copy: WorkspaceCopy) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        _clear(copy)
        if isinstance(error, CtxError | OSError) and explain(error).code in ("ENOSPC", "EDQUOT"):
            cause = f"there is no room in {os.path.dirname(copy.folder)} for a private copy"
            raise CtxError("ENOSPC", cause, _TOO_LARGE) from None
        raise


def make(
    copy: WorkspaceCopy,
    skipped: Collection[str],
    clean: Cleaner,
    report: Callable[[str], None] = lambda text: None,
) -> WorkspaceCopy:
    """Give a copy its files, unless it has them, and return it as it is then.

    The `skipped` folders are not copied. `report` gets a line of progress now and then, and often
    an empty one. It may raise to stop.
    """
    with files.locked(copy.folder):
        if (copy := WorkspaceCopy.at(copy.folder)).is_made:
            return copy
        progress = _Progress(report)
        if copy.has_start:
            _add_source_files(copy, progress)
            return copy
        copy.remove_files()
        copy.shared, copy.object_stores, copy.git_at = [], [], ""
        with (
            _all_or_nothing(copy),
            snapshots.taking(copy, skipped, progress.advance) as taker,
            ThreadPoolExecutor(4) as pool,
            EarlyCopiers(copy) as copiers,
        ):
            try:
                _Maker(copy, skipped, clean, progress).make(taker, pool, copiers)
            finally:
                progress.is_stopped = True
        return copy


def freeze(copy: WorkspaceCopy, skipped: Collection[str], clean: Cleaner) -> None:
    """Fix the starting point of a new copy, which is not flat, at the real tree as it is now."""
    with (
        files.locked(copy.folder),
        _all_or_nothing(copy),
        snapshots.taking(copy, skipped) as taker,
        ThreadPoolExecutor(4) as pool,
    ):
        _Maker(copy, skipped, clean, _Progress(lambda text: None)).freeze(taker, pool)


def make_flat(copy: WorkspaceCopy) -> None:
    """Do without an overlay from now on. The caller has locked the copy's folder."""
    for shared in copy.shared:
        flatten(copy, shared)
    copy.is_flat = True
    copy.save()


def clone_folder(source: str, target: str) -> None:
    """`cp` goes by paths, and would follow a link that a running agent puts in a folder's place."""
    os.mkdir(target, 0o700)
    with (
        files.closing_fd(os.open(source, FOLDER)) as old,
        files.closing_fd(os.open(target, FOLDER)) as new,
    ):
        clone_tree(old, new)


def _clone_folders(copy: WorkspaceCopy, twin: WorkspaceCopy) -> None:
    clone_folder(copy.tree, twin.tree)
    if twin.git_at:
        clone_folder(copy.git, twin.git)


def _clone_made(copy: WorkspaceCopy, twin: WorkspaceCopy) -> None:
    with open_copy(copy) as source, open_new(twin) as target:
        _clone_folders(copy, twin)
        objects = source.db.execute("select * from objects")
        target.db.executemany("insert into objects values (?, ?)", objects)
        # The applies, and the runs, stay the other session's to undo.
        target.record = msgspec.structs.replace(source.record, moves={}, shown=None, taken="")


def _clone(copy: WorkspaceCopy, agent: str, session: str, folder: str) -> WorkspaceCopy:
    with files.locked(copy.folder):
        twin = WorkspaceCopy.at(copy.folder)
        twin.agent, twin.session, twin.folder = agent, session, folder
        twin.save()
        try:
            if copy.is_made:
                with snapshots.taking(twin):
                    _clone_made(copy, twin)
            elif copy.has_start:
                _clone_folders(copy, twin)
                os.link(copy.frozen_start, twin.frozen_start)
        except BaseException:
            remove(twin)
            raise
        return twin


def duplicate(copy: WorkspaceCopy, agent: str, session: str) -> WorkspaceCopy:
    """Return a new copy for another session, with the same base, changes and commits."""
    twin = _clone(copy, agent, session, f"{os.path.dirname(copy.folder)}/{new_id(agent)}")
    try:
        for companion in copy.companions():
            _clone(companion, agent, session, twin.new_companion(companion.workspace).folder)
    except BaseException:
        remove(twin)
        raise
    return twin


def _clear(copy: WorkspaceCopy) -> None:
    copy.remove_files()
    snapshots.remove_unused(copy)


def discard(copy: WorkspaceCopy) -> None:
    """Drop a copy's files. Its next run starts from the real tree."""
    with copy.unused():
        for companion in copy.companions():
            remove(companion)
        _clear(copy)
        if copy.start:
            copy.start = None
            copy.save()


def remove(copy: WorkspaceCopy) -> None:
    with copy.unused():
        for companion in copy.companions():
            remove(companion)
        _clear(copy)
        remove_tree(copy.folder)


def remove_quietly(copies: list[WorkspaceCopy]) -> None:
    for copy in copies:
        with suppress(CtxError, OSError):
            remove(copy)
