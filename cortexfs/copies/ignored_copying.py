"""Bring the ignored files of the real tree into a copy. `ignored` has the terms."""

import os
from collections.abc import Collection, Iterable
from concurrent.futures import Executor, Future, wait
from contextlib import closing, suppress

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints.differences import ancestors
from cortexfs.checkpoints.rebuilt import PACKAGE_SIGNS, has_any
from cortexfs.checkpoints.scan import Pause
from cortexfs.copies.ignored import stamp_entry
from cortexfs.copies.record import Entries
from cortexfs.copies.snapshot_filling import NOT_SHARED, Kind
from cortexfs.copies.snapshots import Snapshots
from cortexfs.copies.store import (
    SharedFolder,
    WorkspaceCopy,
    renamed_git_folders,
)
from cortexfs.host import files
from cortexfs.host.tree_copy import FOLDER, copy_file, copy_tree, open_if_there, walk_entry

# A root with more than either is shared.
_MAX_FILES, _MAX_BYTES = 1000, 32 << 20
# An overlay's options must fit one page.
_MAX_SHARED = 150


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
        self._is_shared: dict[bytes, bool] = {}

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

    def _share(self, source: int, root: bytes) -> bool:
        """Start to take a snapshot of a root, if it is large. Returns whether it is shared."""
        if root in self._is_shared:
            return self._is_shared[root]
        name, top = root.rpartition(b"/")[2], self._copy.workspace
        has_room = len(self._copy.shared) + len(self._taken) < _MAX_SHARED
        self._is_shared[root] = has_room and _is_large(source, name)
        if self._is_shared[root]:
            # A venv that ignores itself is not a root, but its `lib` is.
            in_venv = any(has_any(top, f, PACKAGE_SIGNS) for f in (root, *ancestors(root)))
            kind: Kind = "packages" if in_venv or name == b"node_modules" else "other"
            self._taken.append(self._pool.submit(self._snapshots.take, top, root, kind))
        return self._is_shared[root]

    def take_early(self, names: Iterable[bytes]) -> None:
        """Start the snapshots of these roots at the workspace's top, which will be brought."""
        with files.closing_fd(os.open(self._copy.workspace, FOLDER)) as source:
            for name in names:
                self._share(source, name)

    def bring(self, source: int, target: int, root: bytes) -> None:
        """Bring one root. The two open folders are its parents, and its name is free."""
        name = root.rpartition(b"/")[2]
        if not (is_shared := self._share(source, root)):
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
