"""The files of a copy that git ignores, and their changes.

A small ignored folder is copied like the source. A large one comes from a snapshot that copies
share. Checkpoints store neither, so a file's base is only its time and size, until it is applied.

A root is an ignored file or folder whose parent is not ignored.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress

from cortexfs.checkpoints.database import Change, TreeEntry, unstored_entry
from cortexfs.checkpoints.differences import ancestors
from cortexfs.checkpoints.rebuilt import CACHE_NAME, is_rebuilt
from cortexfs.checkpoints.scan import entry_at
from cortexfs.copies.record import CopyDatabase, Entries
from cortexfs.copies.store import (
    WorkspaceCopy,
    is_opaque,
    is_whiteout,
)
from cortexfs.host.tree_copy import walk

_SCRATCH = re.compile(
    rb"(?:^|/)(?:__pycache__|\.\w+_cache|node_modules/\.cache|\.vite|\.vite-temp)/"
)


def stamp_entry(info: os.stat_result) -> TreeEntry:
    return unstored_entry("ignored", info)._replace(mode=info.st_mode & 0o777)


def is_cache(copy: WorkspaceCopy, path: bytes) -> bool:
    """Whether a path is, or lies in, a folder that a tool makes again."""
    return is_rebuilt([copy.tree, *copy.lower_layers], path)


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
