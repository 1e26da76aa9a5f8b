"""Read a copy of format 1.

copies/ID/
    copy.json    an `OldDescription`
    changes.db   a `LayerRecord`, and the contents of its bases
    upper/       an overlay's layer, with whiteouts and opaque folders; or else
    tree/        a full copy
"""

import os
import sqlite3
import stat
import zlib
from contextlib import closing

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints.database import CheckpointDatabase, TreeEntry
from cortexfs.checkpoints.differences import ancestors
from cortexfs.checkpoints.ignore_rules import Rules
from cortexfs.copies.store import is_opaque, is_whiteout
from cortexfs.host import files
from cortexfs.host.tree_copy import MAX_DEPTH, walk

OldBases = dict[bytes, TreeEntry | None]

# With the folder of a copy before it, a longer path might not fit a system call.
_MAX_PATH_BYTES = 3000


class OldDescription(msgspec.Struct):
    """What `copy.json` holds."""

    workspace: str
    agent: str
    session: str
    wants_full: bool = False


class LayerRecord(msgspec.Struct):
    """What is known about a layer."""

    started: float = 0
    """When the layer was begun."""
    made: int = 0
    """When a full copy was finished, in nanoseconds."""
    folders: dict[bytes, int] = {}
    """The inodes that a full copy's folders had then."""
    head: str = ""
    """The user's commit when the layer was begun."""
    rules: Rules | None = None
    bases: OldBases = {}
    """A base that was lost has the kind "unreadable". An ignored file has one only once applied."""
    covered: set[bytes] = set()
    """The paths below which the bases are complete."""
    applied: dict[str, OldBases] = {}
    """The bases before each apply or undo that can be undone, oldest first."""
    unfinished: str = ""
    """The id of an apply that was cut off. The bases are those after it."""
    marked: list[bytes] = []
    """The files into which that apply was to write conflict markers."""
    branch: bytes = b""
    """A hash of the changes that were last put on a branch."""


def read_description(folder: str) -> OldDescription | None:
    try:
        return msgspec.json.decode(files.read(f"{folder}/copy.json") or b"", type=OldDescription)
    except msgspec.DecodeError:
        return None


def layer_of(folder: str) -> str:
    """Return a copy's layer, or "" if it was discarded or never made."""
    return next(filter(files.is_folder, (f"{folder}/tree", f"{folder}/upper")), "")


class OldCopy:
    """A copy that has a layer. Nothing here changes it."""

    def __init__(self, folder: str, description: OldDescription) -> None:
        self.description, self.layer = description, layer_of(folder)
        self.is_full = self.layer == f"{folder}/tree"
        self._database = f"{folder}/changes.db"
        self.record = self._read_record()
        self.entries: dict[bytes, os.stat_result] = {}
        """The files, links, folders and whiteouts, each folder before its contents."""
        self.opaque: set[bytes] = set()
        self.unreadable: set[bytes] = set()
        for name in os.listdir(os.fsencode(self.layer)):
            for path, info in walk(self.layer, name):
                self._note(path, info)

    def _read_record(self) -> LayerRecord:
        try:
            if os.path.exists(self._database):
                with closing(sqlite3.connect(self._database)) as db:
                    if row := db.execute("select data from record").fetchone():
                        return msgspec.msgpack.decode(row[0], type=LayerRecord)
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise CtxError("EIO", f"its changes.db is damaged: {error}") from None
        raise CtxError("EIO", "its changes.db is missing or empty")

    def _note(self, path: bytes, info: os.stat_result) -> None:
        if self.unreadable and not self.unreadable.isdisjoint(ancestors(path)):
            return
        name, is_folder = self.place_of(path), stat.S_ISDIR(info.st_mode)
        needed = os.R_OK | os.X_OK if is_folder else os.R_OK
        if len(path) > _MAX_PATH_BYTES or path.count(b"/") >= MAX_DEPTH:
            self.unreadable.add(path)
        elif stat.S_ISLNK(info.st_mode) or is_whiteout(info):
            self.entries[path] = info
        elif not (is_folder or stat.S_ISREG(info.st_mode)):
            # A pipe or a socket has no content, and was never applied.
            pass
        elif not os.access(name, needed):
            self.unreadable.add(path)
        else:
            self.entries[path] = info
            if is_folder and not self.is_full and is_opaque(name):
                self.opaque.add(path)

    def place_of(self, path: bytes) -> str:
        return f"{self.layer}/{os.fsdecode(path)}"

    def has(self, path: bytes) -> bool:
        """Whether the layer has a file, a link or a folder at this path."""
        return path in self.entries and not is_whiteout(self.entries[path])

    def has_folder(self, path: bytes) -> bool:
        return path in self.entries and stat.S_ISDIR(self.entries[path].st_mode)

    def covers(self, path: bytes) -> bool:
        """Whether the entry at this path hides all that the real tree has at and below it."""
        return path in self.opaque or (path in self.entries and not self.has_folder(path))

    def decides(self, path: bytes) -> bool:
        """Whether the agent saw the layer at this path, and not the real tree."""
        way = (path, *ancestors(path))
        if not self.unreadable.isdisjoint(way):
            return False
        return self.is_full or path in self.entries or any(map(self.covers, way))

    def is_untouched(self, path: bytes) -> bool:
        """Whether a full copy's entry is certainly as it was made.

        The opposite proves nothing, since restoring a backup gives every file a new ctime.
        """
        if path not in self.entries or self.entries[path].st_ctime_ns > self.record.made:
            return False
        # The files of a renamed folder keep their ctime.
        parent = path.rpartition(b"/")[0]
        return not parent or self.entries[parent].st_ino == self.record.folders.get(parent)

    def copy_contents(self, target: CheckpointDatabase) -> None:
        """Store the content of every base in another database."""
        all_bases = (self.record.bases, *self.record.applied.values())
        entries = (entry for bases in all_bases for entry in bases.values() if entry)
        with closing(sqlite3.connect(self._database)) as db:
            source = CheckpointDatabase(db, self._database, "")
            for entry in entries:
                if entry.kind in ("file", "link") and not target.has(entry.hash):
                    try:
                        target.put(source.get(entry.hash))
                    except (sqlite3.Error, zlib.error) as error:
                        raise CtxError("EIO", f"its changes.db is damaged: {error}") from None
