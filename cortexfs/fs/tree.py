"""Read the tree: its entries, attributes and contents, whether stored on disk or generated."""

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
from cortexfs.fs.change_log import ChangeLog
from cortexfs.fs.control_store import LOG_PREFIX, ControlStore, set_owner
from cortexfs.fs.handles import ControlEditHandle, DiskHandle, Handle, LogHandle, SnapshotHandle
from cortexfs.fs.nodes import BackingPath, Credentials, Node, Nodes, fail, names_in
from cortexfs.fs.replacing import is_restored_copy
from cortexfs.host.files import open_folder
from cortexfs.service.instance import Instance

# The mount is the only writer of the state directory, so the kernel may cache for a long time.
_CACHE_SECONDS = 3600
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


def classify_stored(info: PathInfo, mode: int) -> PathInfo:
    """Classify an entry on disk by its type too. A file where a folder belongs is a plain file."""
    is_wrong_type = info.kind in _FOLDERS and not stat.S_ISDIR(mode)
    return PLAIN if is_wrong_type or info.kind in (Kind.EXECUTABLE, Kind.SOCKET) else info


def missing_entry() -> pyfuse3.EntryAttributes:
    """Return the answer to a lookup by which the kernel remembers that the name is missing."""
    entry = pyfuse3.EntryAttributes()
    entry.st_ino, entry.entry_timeout = pyfuse3.InodeT(0), _CACHE_SECONDS
    return entry


class Tree:
    """Answers lookups, listings and opens by combining stored files with generated ones.

    `Operations` owns the only one, for the life of the mount.
    """

    def __init__(self, instance: Instance, tree: int, invalidate: Callable[[Node], None]) -> None:
        """`invalidate` tells the kernel to drop its attributes of a node."""
        self.instance = instance
        self.nodes = Nodes(tree)
        self.changes = ChangeLog(self.nodes)
        self.store = ControlStore(self.nodes, self.changes, invalidate)
        self.invalidate = invalidate
        self._mounted_at = time.time_ns()

    def lookup(self, parent: Node, name: str, caller: Credentials) -> Node:
        info = parent.classify_child(name)
        if parent is self.nodes.root and name not in ROOT_ENTRIES:
            raise fail(errno.ENOENT)
        if parent.info.kind is Kind.CONTROLS and name.startswith(LOG_PREFIX):
            raise fail(errno.ENOENT)
        if info.kind in _ALWAYS_GENERATED:
            own = info.kind is Kind.LOG or info.family == "agent"
            viewer = self.store.viewer(parent, caller.uid) if own else None
            return self.nodes.obtain(parent, name, info, generated=True, viewer=viewer)
        if info.kind is Kind.HOME and name == str(caller.uid):
            self._make_home(parent, caller)
        try:
            disk_stat = self._stored(parent, name, info)
        except FileNotFoundError:
            if info.kind not in (Kind.EXECUTABLE, Kind.SOCKET):
                raise
            self._controls_of(parent, info)
            return self.nodes.obtain(parent, name, info, generated=True)
        has_links = disk_stat.st_nlink > 1 or self.nodes.find_hard_link(disk_stat.st_ino)
        linked = stat.S_ISREG(disk_stat.st_mode) and has_links
        info = classify_stored(info, disk_stat.st_mode)
        backing = disk_stat.st_ino if linked and info is PLAIN else None
        return self.nodes.obtain(parent, name, info, backing=backing)

    def _stored(self, parent: Node, name: str, info: PathInfo) -> os.stat_result:
        """Stat a stored entry. A restored copy of a generated one, with old paths, is dropped."""
        backing, node = self.nodes.at(parent, name), parent.children.get(name)
        disk_stat = backing.stat()
        if is_restored_copy(backing, disk_stat.st_mode, info.kind) and not (node and node.lookups):
            with suppress(FileNotFoundError):
                self._controls_of(parent, info)
                os.unlink(name, dir_fd=backing.folder)
            return backing.stat()
        return disk_stat

    def _make_home(self, homes: Node, caller: Credentials) -> None:
        """Create the caller's home and private folder, the first time that they are needed."""
        home = self.nodes.at(homes, str(caller.uid))
        with suppress(FileExistsError):
            os.mkdir(home.name, 0o700, dir_fd=home.folder)
            for name in HOME_FOLDERS:
                os.mkdir(f"{home.name}/{name}", 0o755, dir_fd=home.folder)
                set_owner(BackingPath(f"{home.name}/{name}", home.folder), caller.uid, caller.gid)
            set_owner(home, caller.uid, caller.gid)
            self.invalidate(homes)
        with suppress(FileExistsError):
            os.mkdir(self.instance.private(caller.uid), 0o700)
            set_owner(BackingPath(self.instance.private(caller.uid), None), caller.uid, caller.gid)

    def _controls_of(self, parent: Node, info: PathInfo) -> os.stat_result:
        disk_stat = self.nodes.at(parent, f"{info.name}.d").stat()
        if not stat.S_ISDIR(disk_stat.st_mode):
            raise fail(errno.ENOENT)
        return disk_stat

    def names(self, folder: Node, caller: Credentials) -> list[str]:
        kind = folder.info.kind
        if kind is Kind.ROOT:
            return list(ROOT_ENTRIES)
        if kind is Kind.BIN:
            return list(PROGRAMS)
        if kind is Kind.HOMES:
            self._make_home(folder, caller)
        stored = sorted(names_in(self.nodes.folder(folder)))
        virtual: list[str] = []
        if kind is Kind.CONTROLS:
            virtual = [*folder.info.reports, "log"]
        elif kind in (Kind.PROVIDER, Kind.COLLECTION):
            virtual = [name[:-2] for name in stored if name.endswith(".d") and is_name(name[:-2])]
            virtual += [f"{name}.sock" for name in virtual if folder.info.family != "tool"]
        # Generated entries come first: `rm -r` must meet them while their folder still exists.
        return list(dict.fromkeys(virtual + stored))

    def attributes(self, node: Node, caller: Credentials) -> pyfuse3.EntryAttributes:
        entry = pyfuse3.EntryAttributes()
        entry.st_ino = pyfuse3.InodeT(node.inode)
        entry.st_blksize = 128 * 1024
        entry.entry_timeout = entry.attr_timeout = _CACHE_SECONDS if node.viewer is None else 0
        if node.generated:
            self._describe_generated(node, entry)
            return entry
        disk_stat = self.nodes.backing_path(node).stat()
        for field in _COPIED + _TIMES:
            setattr(entry, field, getattr(disk_stat, field))
        if node is self.nodes.root:
            entry.st_mode = pyfuse3.ModeT(stat.S_IFDIR | 0o755)
        elif node.info.kind is Kind.ALIAS and stat.S_ISLNK(disk_stat.st_mode):
            entry.attr_timeout = 0
            entry.st_size = len(self.readlink(node, caller))
        return entry

    def _describe_generated(self, node: Node, entry: pyfuse3.EntryAttributes) -> None:
        kind = node.info.kind
        mode, uid, gid, time_ns = _MODES.get(kind, 0), os.getuid(), os.getgid(), self._mounted_at
        if kind in (Kind.EXECUTABLE, Kind.SOCKET):
            # An executable has its folder's owner and mode, so one chmod covers both.
            disk_stat = self._controls_of(node.link[0], node.info)
            uid, gid, time_ns = disk_stat.st_uid, disk_stat.st_gid, disk_stat.st_mtime_ns
            mode = mode or stat.S_IFREG | disk_stat.st_mode & 0o555
            if kind is Kind.SOCKET and self.instance.shared and node.info.family == "agent":
                # agent/ is sticky, so under fs.protected_symlinks others can only follow root's.
                uid = os.getuid()
        elif node.viewer is not None:
            uid = node.viewer
        if kind is Kind.LOG:
            with suppress(FileNotFoundError):
                disk_stat = self.store.log_path(node.link[0], node.viewer).stat()
                entry.st_size, time_ns = disk_stat.st_size, disk_stat.st_mtime_ns
        else:
            entry.st_size = len(self._generate(node))
        entry.st_mode, entry.st_uid, entry.st_gid = pyfuse3.ModeT(mode), uid, gid
        entry.st_nlink = 1
        entry.st_blocks = -(-entry.st_size // 512)
        for field in _TIMES:
            setattr(entry, field, time_ns)

    def _generate(self, node: Node) -> bytes:
        info = node.info
        if info.kind is Kind.PROGRAM:
            return generated.program(self.instance, info.name)
        if info.kind is Kind.REPORT:
            return generated.report(self.instance, info, node.viewer)
        if info.kind is Kind.SOCKET:
            return os.fsencode(self.instance.socket(info.object))
        if info.family == "model":
            return generated.model(self.instance, info)
        with open_folder(self.nodes.folder(node.link[0]), f"{info.name}.d") as controls:
            return generated.executable(self.instance, info, controls)

    def readlink(self, node: Node, caller: Credentials) -> bytes:
        """Return a link's target. An alias in model/ leads to the caller's own, if there is one."""
        if node.generated:
            return self._generate(node)
        if node.info.kind is Kind.ALIAS and node.path == f"model/{node.info.name}":
            own = f"home/{caller.uid}/{node.path}"
            with suppress(OSError), open_folder(self.nodes.tree, *own.split("/")[:-1]) as models:
                BackingPath(node.info.name, models).stat()
                return f"../{own}".encode()
        backing_path = self.nodes.backing_path(node)
        return os.readlink(os.fsencode(backing_path.name), dir_fd=backing_path.folder)

    def open(self, node: Node, flags: int, caller: Credentials) -> Handle:
        writes = flags & os.O_ACCMODE != os.O_RDONLY or flags & os.O_TRUNC
        if node.info.kind is Kind.LOG:
            return LogHandle(self.store, node)
        if node.generated:
            if writes:
                raise fail(errno.EACCES)
            constant = (node.info.kind, node.info.family) == (Kind.EXECUTABLE, "model")
            return SnapshotHandle(self._generate(node), cached=constant)
        if node.info.kind is Kind.CONTROL:
            if writes:
                return ControlEditHandle(self.store, node, flags, caller)
            return SnapshotHandle(self.store.read(*node.link))
        # The kernel supplies an append's offset, and calls fsync for O_SYNC.
        fd = self.nodes.backing_path(node).open(flags & (os.O_ACCMODE | os.O_TRUNC))
        return DiskHandle(node, fd)
