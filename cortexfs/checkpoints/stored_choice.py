"""Choose the ignored and the large files that a checkpoint stores.

The smallest come first, so a data set cannot push out the database beside it. Folders are listed
from the top down, and one whose entries no longer fit is passed over.
"""

import itertools
import os
import stat
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from cortexfs.abi.limits import MIB
from cortexfs.checkpoints.database import CheckpointDatabase
from cortexfs.checkpoints.differences import ancestors
from cortexfs.checkpoints.folder_cache import FolderCache
from cortexfs.checkpoints.rebuilt import CACHE_NAME, CACHE_SIGNS, has_any
from cortexfs.host.files import open_folder

MAX_FILE_BYTES = 32 * MIB
"""A file above this size is large: it is kept beside the database, and not in it."""
MAX_BYTES = 1024 * MIB
MAX_ENTRIES = 20_000


class Choice(NamedTuple):
    """What fits the budget."""

    ignored: dict[bytes, list[bytes]]
    """The names of the ignored entries to store, by their folder's path with a closing slash."""
    large: list[bytes]
    unlisted: list[bytes]
    """The ignored folders with too many entries, in which a change can go unseen."""


class _Candidate(NamedTuple):
    size: int
    path: bytes
    is_large: bool
    is_ignored: bool


class _Chooser:
    """The state of one pass over the ignored entries of a workspace."""

    def __init__(self, workspace: str, skipped: Collection[bytes]) -> None:
        self._workspace, self._skipped = workspace, skipped
        self._top = os.fsencode(workspace.rstrip("/") + "/")
        self._has_sign = cache(lambda folder: has_any(workspace, folder, CACHE_SIGNS))
        self._room = MAX_ENTRIES
        self.files: list[_Candidate] = []
        self.folders: list[bytes] = []
        self.unlisted: list[bytes] = []

    def add_file(self, path: bytes, *, is_ignored: bool) -> None:
        with suppress(OSError):
            info = os.lstat(self._top + path)
            if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
                is_large = info.st_size > MAX_FILE_BYTES
                # A large file is copied without its holes.
                size = min(info.st_size, info.st_blocks * 512) if is_large else info.st_size
                self.files.append(_Candidate(size, path, is_large, is_ignored))

    def _is_passed_over(self, path: bytes) -> bool:
        return bool(CACHE_NAME.search(path)) or self._top + path in self._skipped

    def wanted(self, roots: list[bytes]) -> list[bytes]:
        """Return the ignored entries that no tool makes again, the topmost first."""
        found = (path for path in roots if not self._is_passed_over(path))
        outside_caches = (p for p in found if not any(map(self._has_sign, ancestors(p))))
        return sorted(outside_caches, key=lambda path: (path.count(b"/"), path))

    def _listing(self, folder: bytes) -> list[tuple[bytes, bool]]:
        """Return at most one entry more than there is room for, and whether each is a folder."""
        names = os.fsdecode(folder).split("/")
        with (
            open_folder(None, self._workspace, *names) as parent,
            os.scandir(f"/proc/self/fd/{parent}") as entries,
        ):
            first = itertools.islice(entries, self._room + 1)
            return [(os.fsencode(e.name), e.is_dir(follow_symlinks=False)) for e in first]

    def add_folders(self, roots: list[bytes]) -> None:
        pending = deque(roots)
        while pending:
            if self._has_sign(folder := pending.popleft()):
                continue
            try:
                entries = self._listing(folder)
            except OSError:
                continue
            if len(entries) > self._room:
                self.unlisted.append(folder)
                continue
            self._room -= len(entries)
            self.folders.append(folder)
            for name, is_folder in sorted(entries):
                if self._is_passed_over(path := folder + b"/" + name):
                    continue
                if is_folder:
                    pending.append(path)
                else:
                    self.add_file(path, is_ignored=True)

    def fitting_files(self, room: int) -> Iterator[_Candidate]:
        total = 0
        for file in sorted(self.files):
            total += file.size
            if total > room:
                return
            yield file


def choose(db: CheckpointDatabase, scanned: FolderCache, skipped: Collection[bytes]) -> Choice:
    """`scanned` is what a scan has just found, and `skipped` the full paths that it left out."""
    chooser = _Chooser(db.workspace, skipped)
    files: list[bytes] = []
    folders: list[bytes] = []
    pending = [b""]
    while pending:
        record = scanned[path := pending.pop()]
        files += [path + name for name in record.ignored_files]
        folders += [path + name for name in record.ignored]
        for name in record.large:
            if name not in record.ignored_files:
                chooser.add_file(path + name, is_ignored=False)
        for name, entry in record.below.items():
            if entry.kind == "folder" and name not in record.ignored:
                pending.append(path + name + b"/")
    for path in chooser.wanted(files)[:MAX_ENTRIES]:
        chooser.add_file(path, is_ignored=True)
    chooser.add_folders(chooser.wanted(folders))
    disk = os.statvfs(os.path.dirname(db.path))
    # The checkpoints of the source must still find room.
    fitting = list(chooser.fitting_files(min(MAX_BYTES, disk.f_bavail * disk.f_frsize // 4)))
    ignored = defaultdict(list)
    for path in sorted([*chooser.folders, *(file.path for file in fitting if file.is_ignored)]):
        folder, slash, name = path.rpartition(b"/")
        ignored[folder + slash].append(name)
    return Choice(dict(ignored), [file.path for file in fitting if file.is_large], chooser.unlisted)
