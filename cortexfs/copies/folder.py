"""Fill a new copy's folder, so that it is exactly its base.

Files are copied from the real tree, which keeps their times. One that has changed since the scan
is written from the checkpoint instead. The scan's cache is carried over with the new files' stamps,
so that the copy's first checkpoint reads no file.
"""

import os
from contextlib import ExitStack, suppress

import msgspec

from cortexfs.checkpoints.database import Tree, TreeEntry, unstored_entry
from cortexfs.checkpoints.folder_cache import (
    CachedFolder,
    Stamp,
    decode_folder,
    decode_known,
    stamp_of,
)
from cortexfs.checkpoints.scan import Pause
from cortexfs.copies.early_copy import Copied
from cortexfs.copies.ignored_copying import IgnoredCopier
from cortexfs.copies.real_tree import RealTree
from cortexfs.copies.record import CopyDatabase, Entries
from cortexfs.host import files
from cortexfs.host.tree_copy import FOLDER, copy_file, list_folder, open_if_there
from cortexfs.host.trees import remove_tree

_Known = dict[bytes, tuple[Stamp, TreeEntry]]


def _copy_over(source: int, target: int, name: bytes) -> os.stat_result | None:
    try:
        return copy_file(source, target, name)
    except FileExistsError:
        os.unlink(name, dir_fd=target)
        return copy_file(source, target, name)


class FolderFiller:
    """Fills the folder of one copy, once."""

    def __init__(
        self, db: CopyDatabase, real: RealTree, ignored: IgnoredCopier | None, pause: Pause
    ) -> None:
        """Without `ignored`, the folder has its ignored and large files already.

        It may then have others too, from an attempt that was cut off.
        """
        self._early: Copied = {}
        self.corrections: Entries = {}
        """The large files that changed after the scan, as the copy has them."""
        self.copied: dict[bytes, tuple[Stamp, os.stat_result]] = {}
        """The stamp of each file in the real tree, and the status of its copy."""
        self._db, self._real, self._ignored, self._pause = db, real, ignored, pause

    def _write_stored(self, target: int, name: bytes, entry: TreeEntry) -> None:
        data, is_link = self._db.get(entry.hash), entry.kind == "link"
        text, mode = os.fsdecode(name), entry.mode & 0o777
        with files.staged(
            text,
            data,
            durable=False,
            mode=mode,
            is_link=is_link,
            is_only_writer=True,
            dir_fd=target,
        ) as temporary:
            os.rename(temporary, text, src_dir_fd=target, dst_dir_fd=target)

    def _put_files(self, source: int | None, target: int, at: bytes, known: _Known) -> set[bytes]:
        """Returns the names of the files that were copied, and are as the scan saw them."""
        exact, early = set(), self._early.get(at, {})
        for name, (stamp, entry) in known.items():
            if not (entry.is_stored or (entry.kind == "large" and self._ignored)):
                continue
            if early.get(name) == stamp:
                exact.add(name)
                continue
            self._pause()
            if name in early:
                os.unlink(name, dir_fd=target)
            info = None if source is None else _copy_over(source, target, name)
            if info and stamp_of(info) == stamp:
                exact.add(name)
            elif entry.is_stored:
                self._write_stored(target, name, entry)
            elif info:
                self.corrections[at + name] = unstored_entry("large", os.lstat(name, dir_fd=target))
            else:
                self.corrections[at + name] = None
        return exact

    def _cache(
        self, target: int, at: bytes, record: CachedFolder, known: _Known, exact: set[bytes]
    ) -> None:
        record.folders, record.files = list_folder(target)
        seeded, stamps = {}, []
        for name in record.files:
            info = os.lstat(name, dir_fd=target)
            stamps.append(stamp := stamp_of(info))
            if name in exact:
                seeded[name] = stamp, known[name][1]
                self.copied[at + name] = known[name][0], info
        own = stamp_of(os.fstat(target))
        # On a file system that counts in seconds, the agent's first write may leave the same stamp.
        record.stamp = own if own[0] % 10**9 else None
        record.stamps = hash(tuple(stamps)) if len(seeded) == len(stamps) else 0
        record.known = msgspec.msgpack.encode(seeded)
        if len(seeded) != len(known):
            record.stamps, record.below = 0, {b"": TreeEntry("folder", 0, b"")}  # Its hash is void.
        row = at, msgspec.msgpack.encode(record)
        self._db.db.execute("insert into folders values (?, ?)", row)

    def _remove_wrong_guesses(self, at: bytes, entries: Tree) -> None:
        early = self._early.get(at, {})
        for name, stamp in list(early.items()):
            kinds = ("file", "link", "large") if stamp else ("folder",)
            if name not in entries or entries[name].kind not in kinds:
                remove_tree(f"{self._db.copy.tree}/{os.fsdecode(at + name)}")
                del early[name]
                inner = at + name + b"/"
                for folder in [folder for folder in self._early if folder.startswith(inner)]:
                    del self._early[folder]

    def _fill(self, source: int | None, target: int, at: bytes) -> None:
        record = decode_folder(self._real.folders[at])
        known = decode_known(record.known)
        entries = {name: entry for name, (_, entry) in known.items()} | record.below
        self._remove_wrong_guesses(at, entries)
        if source is not None and self._ignored:
            for name, entry in entries.items():
                if entry.kind == "ignored":
                    self._ignored.bring(source, target, at + name)
        exact = self._put_files(source, target, at, known)
        for name, entry in record.below.items():
            if entry.kind == "folder":
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=target)
                with ExitStack() as opened:
                    inner = None if source is None else open_if_there(source, name)
                    if inner is not None:
                        opened.callback(os.close, inner)
                    opened.callback(os.close, made := os.open(name, FOLDER, dir_fd=target))
                    os.fchmod(made, entry.mode & 0o777 | 0o700)
                    self._fill(inner, made, at + name + b"/")
        self._cache(target, at, record, known, exact)

    def fill(self, early: Copied) -> None:
        """`early` is what the folder has already."""
        self._early = early
        with (
            files.closing_fd(os.open(self._db.copy.workspace, FOLDER)) as source,
            files.closing_fd(os.open(self._db.copy.tree, FOLDER)) as target,
        ):
            self._fill(source, target, b"")
