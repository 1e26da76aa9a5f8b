"""The files of a copy that git ignores: bringing them from the real tree, and their changes.

A small ignored folder is copied like the source. A large one comes from a snapshot that copies
share. Checkpoints store neither, so a file's base is only its time and size, until it is applied.

A root is an ignored file or folder whose parent is not ignored.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import closing, suppress

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints.database import Change, TreeEntry, unstored_entry
from cortexfs.checkpoints.differences import ancestors
from cortexfs.checkpoints.rebuilt import CACHE_NAME, PACKAGE_SIGNS, has_any, is_rebuilt
from cortexfs.checkpoints.scan import Pause, entry_at
from cortexfs.copies.record import CopyDatabase, Entries
from cortexfs.copies.snapshots import NOT_SHARED, Kind, Snapshots
from cortexfs.copies.store import (
    SharedFolder,
    WorkspaceCopy,
    is_opaque,
    is_whiteout,
    renamed_git_folders,
)
from cortexfs.host import files
from cortexfs.host.tree_copy import FOLDER, copy_file, copy_tree, open_if_there, walk, walk_entry

# A root with more than either is shared.
_MAX_FILES, _MAX_BYTES = 1000, 32 << 20
# An overlay's options must fit one page.
_MAX_SHARED = 150
_SCRATCH = re.compile(
    rb"(?:^|/)(?:__pycache__|\.\w+_cache|node_modules/\.cache|\.vite|\.vite-temp)/"
)


def stamp_entry(info: os.stat_result) -> TreeEntry:
    return unstored_entry("ignored", info)._replace(mode=info.st_mode & 0o777)


def is_cache(copy: WorkspaceCopy, path: bytes) -> bool:
    """Whether a path is, or lies in, a folder that a tool makes again."""
    return is_rebuilt([copy.tree, *copy.lower_layers], path)


def _is_large(parent: int, name: bytes) -> bool:
    size = 0
    with closing(walk_entry(parent, name, name)) as entries:
        for count, (_, info) in enumerate(entries):
            size += info.st_blocks * 512
            if count > _MAX_FILES or size > _MAX_BYTES:
                return True
    return False


def flatten(copy: WorkspaceCopy, shared: SharedFolder) -> None:
    """Copy into the copy's folder what an overlay would show of a snapshot. It can be repeated."""
    layered = msgspec.structs.replace(copy, is_flat=False, shared=[shared])
    lower = copy.top_of_snapshot(shared)

    def is_covered(path: bytes) -> bool:
        if (path + b"/").startswith(shared.path + b"/"):
            top = layered.top_of(name := os.fsdecode(path))
            return not top or (top != lower and not files.is_folder(f"{top}/{name}"))
        return not files.is_folder(f"{copy.tree}/{os.fsdecode(path)}")

    def put(source: int, target: int, name: bytes, path: bytes) -> None:
        temporary = os.fsencode(files.temporary_name("flatten"))
        with suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=target)
        if copy_file(source, target, name, temporary):
            with suppress(IsADirectoryError):
                os.rename(temporary, name, src_dir_fd=target, dst_dir_fd=target)

    with (
        files.closing_fd(os.open(lower, FOLDER)) as source,
        files.closing_fd(os.open(copy.tree, FOLDER)) as target,
    ):
        copy_tree(source, target, b"", put, is_covered)


class IgnoredCopier:
    """Brings roots from the real tree into a copy. Snapshots are taken in threads meanwhile."""

    def __init__(
        self, copy: WorkspaceCopy, snapshots: Snapshots, pool: Executor, skipped: Collection[str]
    ) -> None:
        self.bases: Entries = {}
        """The base of each file that was put into the copy's own folder."""
        self._copy, self._snapshots, self._pool = copy, snapshots, pool
        skipped = [*skipped, *renamed_git_folders(copy.workspace)]
        self._skipped = {os.fsencode(os.path.relpath(path, copy.workspace)) for path in skipped}
        self._taken: list[Future[SharedFolder]] = []

    def _put(self, source: int, target: int, name: bytes, path: bytes) -> None:
        if copy_file(source, target, name):
            self.bases[path] = stamp_entry(os.lstat(name, dir_fd=target))

    def _put_folder(self, source: int, target: int, name: bytes, path: bytes, only: bool) -> None:
        """Make a folder. With `only`, it gets nothing but what no snapshot has."""
        if (inner := open_if_there(source, name)) is None:
            return
        with files.closing_fd(inner):
            os.mkdir(name, 0o700, dir_fd=target)
            with files.closing_fd(os.open(name, FOLDER, dir_fd=target)) as made:
                os.fchmod(made, os.fstat(inner).st_mode & 0o777 | 0o700)
                if not only:
                    copy_tree(inner, made, path + b"/", self._put, self._skipped.__contains__)
                    return
                for own in NOT_SHARED:
                    self._put_folder(inner, made, own, path + b"/" + own, only=False)

    def bring(self, source: int, target: int, root: bytes) -> None:
        """Bring one root. The two open folders are its parents, and its name is free."""
        name, top = root.rpartition(b"/")[2], self._copy.workspace
        has_room = len(self._copy.shared) + len(self._taken) < _MAX_SHARED
        if is_shared := has_room and _is_large(source, name):
            # A venv that ignores itself is not a root, but its `lib` is.
            in_venv = any(has_any(top, f, PACKAGE_SIGNS) for f in (root, *ancestors(root)))
            kind: Kind = "packages" if in_venv or name == b"node_modules" else "other"
            self._taken.append(self._pool.submit(self._snapshots.take, top, root, kind))
        else:
            self._put(source, target, name, root)
        self._put_folder(source, target, name, root, only=is_shared)

    def bring_path(self, root: bytes) -> bool:
        """Bring one root, with the folders above it, unless something is in its place."""
        *above, name = os.fsdecode(root).split("/")
        parent = os.path.join(self._copy.tree, *above)
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError, CtxError),
            files.open_folder(None, self._copy.workspace, *above) as source,
            files.open_or_create_folder(parent) as target,
        ):
            if not os.path.lexists(f"{parent}/{name}"):
                self.bring(source, target, root)
                return True
        return False

    def finish(self, pause: Pause = lambda: None) -> None:
        """Wait for the snapshots, and add them to the copy."""
        while wait(self._taken, timeout=0.2).not_done:
            pause()
        for future in self._taken:
            self._copy.shared.append(shared := future.result())
            if self._copy.is_flat:
                flatten(self._copy, shared)


class IgnoredFiles:
    """The changes to a copy's ignored files. It is made for one look."""

    def __init__(self, db: CopyDatabase, new_roots: Collection[bytes]) -> None:
        """`new_roots` are those that a checkpoint of the copy has otherwise than its base."""
        self._db, self._copy = db, db.copy
        self._shared = {shared.path: shared for shared in db.copy.shared}
        listed = db.load(db.record.ignored, Entries)
        self._bases: dict[bytes, Entries] = defaultdict(dict)
        roots = {*new_roots, *self._shared}
        for path, entry in listed.items():
            way = (path, *ancestors(path))
            root = next((p for p in reversed(way) if p in roots or db.is_ignored(p)), path)
            self._bases[root][path] = entry
        self.roots = sorted(roots | self._bases.keys())

    def _in_snapshot(self, root: bytes, path: bytes) -> Iterator[tuple[bytes, TreeEntry]]:
        """Yield the files that the root's snapshot has at and below a path."""
        if root in self._shared:
            for inner, info in walk(self._copy.top_of_snapshot(self._shared[root]), path):
                if not stat.S_ISDIR(info.st_mode):
                    yield inner, stamp_entry(info)

    def _base(self, root: bytes, path: bytes) -> TreeEntry | None:
        if path in self._bases[root] or root not in self._shared:
            return self._bases[root].get(path)
        with suppress(FileNotFoundError, NotADirectoryError):
            top = self._copy.top_of_snapshot(self._shared[root])
            if not stat.S_ISDIR((info := os.lstat(f"{top}/{os.fsdecode(path)}")).st_mode):
                return stamp_entry(info)
        return None

    def changes(self, root: bytes) -> Generator[Change, None, None]:
        """Yield the changed files at and below a root. No content is read to find the first."""
        copy, bases = self._copy, self._bases[root]
        present: set[bytes] = set()
        # Where the snapshot does not show through.
        covered = [root] if copy.is_flat or not copy.top_of(os.fsdecode(root)) else []
        for path, info in walk(copy.tree, root):
            if stat.S_ISDIR(info.st_mode):
                if root in self._shared and is_opaque(f"{copy.tree}/{os.fsdecode(path)}"):
                    covered.append(path)
            elif is_whiteout(info):
                covered.append(path)
            elif stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
                present.add(path)
                old = self._base(root, path)
                is_applied = old and old.kind != "ignored"
                new = entry_at(self._db, path) if is_applied else stamp_entry(info)
                if new != old:
                    yield Change(path, old, new)
        for path, old in bases.items():
            if old and old.kind != "folder" and path not in present:
                yield Change(path, old, None)
        for folder in covered:
            for path, old in self._in_snapshot(root, folder):
                if path not in present and path not in bases:
                    present.add(path)
                    yield Change(path, old, None)

    def _has_change(self, root: bytes, passed_over: re.Pattern[bytes]) -> bool:
        with closing(self.changes(root)) as changes:
            return any(not passed_over.search(change.path) for change in changes)

    def changed_roots(self, *, with_caches: bool) -> list[bytes]:
        """Return the roots in which the agent has changed something."""
        if with_caches:
            return [root for root in self.roots if not self.is_untouched(root)]
        others = (root for root in self.roots if not is_cache(self._copy, root))
        return [root for root in others if self._has_change(root, CACHE_NAME)]

    def is_untouched(self, root: bytes) -> bool:
        """Whether the agent has changed nothing in a root, apart from what merely running does."""
        return bool(_SCRATCH.search(root + b"/")) or not self._has_change(root, _SCRATCH)


def with_contents(db: CopyDatabase, change: Change) -> Change:
    """Give an ignored file's change its contents. The real file is the base, if it is unchanged."""
    path, old, new = change
    if old and old.kind == "ignored":
        with closing(walk(db.copy.workspace, path)) as entries:
            real = next(entries, None)
        if real and stamp_entry(real[1]) == old:
            old = entry_at(db, path, db.copy.workspace)
    return Change(path, old, entry_at(db, path) if new else None)
