"""Reading the tree: entries, attributes and contents, from the disk or generated."""

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

import pyfuse3

from cortexfs.abi.layout import HOME_FOLDERS, PLAIN, PROGRAMS, ROOT_ENTRIES, Kind, PathInfo
from cortexfs.abi.names import is_name
from cortexfs.fs import generated
from cortexfs.fs.control_store import LOG_PREFIX, ControlStore, give
from cortexfs.fs.handles import ControlEditHandle, DiskHandle, Handle, LogHandle, SnapshotHandle
from cortexfs.fs.nodes import BackingPath, Credentials, Node, Nodes, fail, names_in
from cortexfs.host.files import open_folder
from cortexfs.service.instance import Instance

# The mount is the only writer of the state directory, so the kernel may trust what it has seen.
_TRUST_SECONDS = 3600
_FOLDERS = (Kind.MODELS, Kind.PROVIDER, Kind.COLLECTION, Kind.CONTROLS, Kind.HOME)
_ALWAYS_GENERATED = (Kind.PROGRAM, Kind.REPORT, Kind.LOG)
_MODES = {
    Kind.PROGRAM: stat.S_IFREG | 0o555,
    Kind.REPORT: stat.S_IFREG | 0o444,
    Kind.LOG: stat.S_IFREG | 0o600,
    Kind.SOCKET: stat.S_IFLNK | 0o777,
}
_COPIED = ("st_mode", "st_nlink", "st_uid", "st_gid", "st_size", "st_blocks", "st_rdev")
_TIMES = ("st_atime_ns", "st_mtime_ns", "st_ctime_ns")


def settle(place: PathInfo, mode: int) -> PathInfo:
    """The place of a file on disk: a link or file where a folder could be is just that."""
    misfit = place.kind in _FOLDERS and not stat.S_ISDIR(mode)
    return PLAIN if misfit or place.kind in (Kind.EXECUTABLE, Kind.SOCKET) else place


class Tree:
    def __init__(self, instance: Instance, tree: int, stale: Callable[[Node], None]) -> None:
        """`stale` tells the kernel to drop its attributes of a node."""
        self.instance = instance
        self.nodes = Nodes(tree)
        self.store = ControlStore(self.nodes, stale)
        self.stale = stale
        self._born = time.time_ns()

    def lookup(self, parent: Node, name: str, caller: Credentials) -> Node:
        place = parent.place_of(name)
        if parent is self.nodes.root and name not in ROOT_ENTRIES:
            raise fail(errno.ENOENT)
        if parent.place.kind is Kind.CONTROLS and name.startswith(LOG_PREFIX):
            raise fail(errno.ENOENT)
        if place.kind in _ALWAYS_GENERATED:
            own = place.kind is Kind.LOG or place.family == "agent"
            viewer = self.store.viewer(parent, caller.uid) if own else None
            return self.nodes.obtain(parent, name, place, generated=True, viewer=viewer)
        if place.kind is Kind.HOME and name == str(caller.uid):
            self._make_home(parent, caller)
        try:
            found = self.nodes.at(parent, name).stat()
        except FileNotFoundError:
            if place.kind not in (Kind.EXECUTABLE, Kind.SOCKET):
                raise
            self._controls_of(parent, place)
            return self.nodes.obtain(parent, name, place, generated=True)
        linked = stat.S_ISREG(found.st_mode) and (
            found.st_nlink > 1 or self.nodes.find_hard_link(found.st_ino)
        )
        place = settle(place, found.st_mode)
        backing = found.st_ino if linked and place is PLAIN else None
        return self.nodes.obtain(parent, name, place, backing=backing)

    def _make_home(self, homes: Node, caller: Credentials) -> None:
        """Every user has a home. Its folder is made when that user first comes to it."""
        home = self.nodes.at(homes, str(caller.uid))
        with suppress(FileExistsError):
            os.mkdir(home.name, 0o700, dir_fd=home.folder)
            for name in HOME_FOLDERS:
                os.mkdir(f"{home.name}/{name}", 0o755, dir_fd=home.folder)
                give(BackingPath(f"{home.name}/{name}", home.folder), caller.uid, caller.gid)
            give(home, caller.uid, caller.gid)
            self.stale(homes)
        with suppress(FileExistsError):
            os.mkdir(self.instance.private(caller.uid), 0o700)
            give(BackingPath(self.instance.private(caller.uid), None), caller.uid, caller.gid)

    def _controls_of(self, parent: Node, place: PathInfo) -> os.stat_result:
        found = self.nodes.at(parent, f"{place.name}.d").stat()
        if not stat.S_ISDIR(found.st_mode):
            raise fail(errno.ENOENT)
        return found

    def names(self, folder: Node, caller: Credentials) -> list[str]:
        kind = folder.place.kind
        if kind is Kind.ROOT:
            return list(ROOT_ENTRIES)
        if kind is Kind.BIN:
            return list(PROGRAMS)
        if kind is Kind.HOMES:
            self._make_home(folder, caller)
        stored = sorted(names_in(self.nodes.folder(folder)))
        made: list[str] = []
        if kind is Kind.CONTROLS:
            made = [*folder.place.reports, "log"]
        elif kind in (Kind.PROVIDER, Kind.COLLECTION):
            made = [name[:-2] for name in stored if name.endswith(".d") and is_name(name[:-2])]
            made += [f"{name}.sock" for name in made if folder.place.family != "tool"]
        # Generated entries come first: `rm -r` must meet them while their folder still exists.
        return list(dict.fromkeys(made + stored))

    def attributes(self, node: Node, caller: Credentials) -> pyfuse3.EntryAttributes:
        entry = pyfuse3.EntryAttributes()
        entry.st_ino = pyfuse3.InodeT(node.inode)
        entry.st_blksize = 128 * 1024
        entry.entry_timeout = entry.attr_timeout = _TRUST_SECONDS if node.viewer is None else 0
        if node.generated:
            self._describe_generated(node, entry)
            return entry
        found = self.nodes.spot(node).stat()
        for field in _COPIED + _TIMES:
            setattr(entry, field, getattr(found, field))
        if node is self.nodes.root:
            entry.st_mode = pyfuse3.ModeT(stat.S_IFDIR | 0o755)
        elif node.place.kind is Kind.ALIAS and stat.S_ISLNK(found.st_mode):
            entry.attr_timeout = 0
            entry.st_size = len(self.readlink(node, caller))
        return entry

    def _describe_generated(self, node: Node, entry: pyfuse3.EntryAttributes) -> None:
        kind = node.place.kind
        mode, uid, gid, moment = _MODES.get(kind, 0), os.getuid(), os.getgid(), self._born
        if kind in (Kind.EXECUTABLE, Kind.SOCKET):
            # An executable wears its folder's owner and mode, so one chmod covers both.
            found = self._controls_of(node.link[0], node.place)
            uid, gid, moment = found.st_uid, found.st_gid, found.st_mtime_ns
            mode = mode or stat.S_IFREG | found.st_mode & 0o555
        elif node.viewer is not None:
            uid, moment = node.viewer, time.time_ns()
        if kind is Kind.LOG:
            with suppress(FileNotFoundError):
                found = self.store.log_spot(node.link[0], node.viewer).stat()
                entry.st_size, moment = found.st_size, found.st_mtime_ns
        else:
            entry.st_size = len(self._generate(node))
        entry.st_mode, entry.st_uid, entry.st_gid = pyfuse3.ModeT(mode), uid, gid
        entry.st_nlink = 1
        entry.st_blocks = -(-entry.st_size // 512)
        for field in _TIMES:
            setattr(entry, field, moment)

    def _generate(self, node: Node) -> bytes:
        place = node.place
        if place.kind is Kind.PROGRAM:
            return generated.program(self.instance, place.name)
        if place.kind is Kind.REPORT:
            return generated.report(self.instance, place, node.viewer)
        if place.kind is Kind.SOCKET:
            return os.fsencode(self.instance.socket(place.object))
        if place.family == "model":
            return generated.model(self.instance, place)
        with open_folder(self.nodes.folder(node.link[0]), f"{place.name}.d") as controls:
            return generated.executable(self.instance, place, controls)

    def readlink(self, node: Node, caller: Credentials) -> bytes:
        if node.generated:
            return self._generate(node)
        if node.place.kind is Kind.ALIAS and node.path == f"model/{node.place.name}":
            own = f"home/{caller.uid}/{node.path}"
            with suppress(OSError), open_folder(self.nodes.tree, *own.split("/")[:-1]) as models:
                BackingPath(node.place.name, models).stat()
                return f"../{own}".encode()
        spot = self.nodes.spot(node)
        return os.readlink(os.fsencode(spot.name), dir_fd=spot.folder)

    def open(self, node: Node, flags: int, caller: Credentials) -> Handle:
        writes = flags & os.O_ACCMODE != os.O_RDONLY or flags & os.O_TRUNC
        if node.place.kind is Kind.LOG:
            return LogHandle(self.store, node)
        if node.generated:
            if writes:
                raise fail(errno.EACCES)
            constant = (node.place.kind, node.place.family) == (Kind.EXECUTABLE, "model")
            return SnapshotHandle(self._generate(node), cached=constant)
        if node.place.kind is Kind.CONTROL:
            if writes:
                return ControlEditHandle(self.store, node, flags, caller)
            return SnapshotHandle(self.store.read(*node.link))
        # The kernel supplies an append's offset, and calls fsync for O_SYNC.
        return DiskHandle(node, self.nodes.spot(node).open(flags & (os.O_ACCMODE | os.O_TRUNC)))
