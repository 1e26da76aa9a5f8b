"""Make a copy's files, duplicate them for a fork, and drop them."""

import os
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import msgspec

from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.checkpoints.differences import edited
from cortexfs.checkpoints.scan import scan
from cortexfs.copies import git_directory, git_index, repository, snapshots
from cortexfs.copies.folder import FolderFiller
from cortexfs.copies.git_directory import Cleaner, UsersGit
from cortexfs.copies.ignored import IgnoredCopier, flatten
from cortexfs.copies.real_tree import RealTree, ignored_roots, read_real_tree, users_refs
from cortexfs.copies.record import CopyDatabase, GitStart, RefState, open_copy, open_new
from cortexfs.copies.scratch_git import scratch_git
from cortexfs.copies.store import StartingCommit, WorkspaceCopy, new_id
from cortexfs.host import files
from cortexfs.host.tree_copy import FOLDER, clone_tree
from cortexfs.host.trees import remove_tree

_REPORT_SECONDS = 3
_TOO_LARGE = (
    "free some space, or work without --isolate; files that you make read-only"
    " (chmod -R a-w FOLDER) in an ignored folder are shared, and not copied"
)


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

    def _copy_files(self, db: CopyDatabase, real: RealTree, ignored: IgnoredCopier) -> None:
        filler = FolderFiller(db, real, ignored, self._progress.advance)
        filler.fill()
        db.record.base = edited(db, real.tree, filler.corrections)
        if self._git:
            config = files.read_text(f"{self._copy.git}/config")
            is_sha256 = bool(re.search(r"(?im)^\s*objectformat\s*=\s*sha256", config))
            git_index.restamp(f"{self._copy.git}/index", is_sha256, filler.copied)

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
        if refs.refs.get(start.branch) == start.commit:
            repository.run_git(copy, "symbolic-ref", "HEAD", start.branch, is_writable=True)
            refs.branch = start.branch
        else:
            words = ("update-ref", "--no-deref", "HEAD", start.commit)
            repository.run_git(copy, *words, is_writable=True)
            refs.branch = ""
        refs.head = start.commit

    def make(self, taker: snapshots.Snapshots, pool: ThreadPoolExecutor) -> None:
        copy = self._copy
        if copy.start and not self._git:
            cause = f"--from needs a repository, and {copy.workspace}/.git leads to none of its own"
            raise invalid(cause, "leave it out")
        os.mkdir(copy.tree)
        os.chmod(copy.tree, os.stat(copy.workspace).st_mode & 0o777 | 0o700)
        if self._git:
            copy.git_at = self._git.own
            os.mkdir(f"{copy.tree}/.git")
        real = read_real_tree(copy, self._skipped, self._read_git, self._progress.advance)
        objects, refs = pool.submit(self._add_objects, taker), self._refs
        with open_new(copy) as db:
            record, ignored = db.record, IgnoredCopier(copy, taker, pool, self._skipped)
            record.rules = real.rules
            if copy.start:
                objects.result()
                self._move_head(copy.start, refs)
                self._check_out(copy.start, db, real, ignored)
            else:
                self._copy_files(db, real, ignored)
            ignored.finish(self._progress.check)
            objects.result()
            record.ignored, record.users_refs = db.store(ignored.bases), db.store([refs])
            record.starts = [GitStart(refs.head, record.base, refs.head)]
            record.made = time.time()
            if self._git:
                record.own_tips = repository.refs_stamp(copy), {}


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
        copy.remove_files()
        copy.shared, copy.object_stores, copy.git_at = [], [], ""
        progress = _Progress(report)
        with (
            _all_or_nothing(copy),
            snapshots.taking(copy, skipped, progress.advance) as taker,
            ThreadPoolExecutor(4) as pool,
        ):
            try:
                _Maker(copy, skipped, clean, progress).make(taker, pool)
            finally:
                progress.is_stopped = True
        return copy


def make_flat(copy: WorkspaceCopy) -> None:
    """Do without an overlay from now on. The caller has locked the copy's folder."""
    for shared in copy.shared:
        flatten(copy, shared)
    copy.is_flat = True
    copy.save()


def _clone(source: str, target: str) -> None:
    """`cp` goes by paths, and would follow a link that a running agent puts in a folder's place."""
    os.mkdir(target, 0o700)
    with (
        files.closing_fd(os.open(source, FOLDER)) as old,
        files.closing_fd(os.open(target, FOLDER)) as new,
    ):
        clone_tree(old, new)


def duplicate(copy: WorkspaceCopy, agent: str, session: str) -> WorkspaceCopy:
    """Return a new copy for another session, with the same base, changes and commits."""
    with files.locked(copy.folder):
        twin = WorkspaceCopy.at(copy.folder)
        twin.agent, twin.session = agent, session
        twin.folder = f"{os.path.dirname(copy.folder)}/{new_id(agent)}"
        twin.save()
        if not copy.is_made:
            return twin
        try:
            with snapshots.taking(twin), open_copy(copy) as source, open_new(twin) as target:
                _clone(copy.tree, twin.tree)
                if twin.git_at:
                    _clone(copy.git, twin.git)
                objects = source.db.execute("select * from objects")
                target.db.executemany("insert into objects values (?, ?)", objects)
                # The applies, and the runs, stay the other session's to undo.
                target.record = msgspec.structs.replace(source.record, moves={}, shown=None)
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
        _clear(copy)
        if copy.start:
            copy.start = None
            copy.save()


def remove(copy: WorkspaceCopy) -> None:
    with copy.unused():
        _clear(copy)
        remove_tree(copy.folder)


def remove_quietly(copies: list[WorkspaceCopy]) -> None:
    for copy in copies:
        with suppress(CtxError, OSError):
            remove(copy)
