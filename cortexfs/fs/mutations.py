"""Changing the tree: what may be made, removed and renamed where."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress

import pyfuse3

from cortexfs.abi.layout import PLAIN, Kind, PathInfo
from cortexfs.abi.limits import CONTROL_BYTES
from cortexfs.fs.control_store import LOG_PREFIX, give
from cortexfs.fs.handles import ControlEditHandle, DiskHandle, Handle
from cortexfs.fs.nodes import BackingPath, Credentials, Node, fail
from cortexfs.fs.socket_list import SocketList
from cortexfs.fs.tree import Tree, settle
from cortexfs.host import linux
from cortexfs.host.files import open_folder

_FIXED = (Kind.ROOT, Kind.BIN)
_ORDINARY = (Kind.PLAIN, Kind.ALIAS)


def _is_private(folder: Node) -> bool:
    return folder.path.startswith("home/")


def _admit(parent: Node, name: str, mode: int) -> PathInfo:
    """The place of a new entry of that type, or the reason why there can be none."""
    wanted = parent.place_of(name)
    place, kind, is_folder = settle(wanted, mode), parent.place.kind, stat.S_ISDIR(mode)
    if kind in _FIXED or (kind is Kind.CONTROLS and name.startswith(LOG_PREFIX)):
        raise fail(errno.EPERM)
    if place.kind in (Kind.REPORT, Kind.LOG):
        raise fail(errno.EPERM)
    if place.kind is Kind.CONTROL:
        allowed = stat.S_ISREG(mode)
    elif kind is Kind.HOMES:
        allowed = is_folder and name.isascii() and name.isdigit()
    elif kind in (Kind.MODELS, Kind.PROVIDER, Kind.COLLECTION) and not _is_private(parent):
        # Files beside the tools are executables made by hand; links in model/ are aliases.
        tools = parent.place.family == "tool"
        loose = stat.S_ISLNK(mode) if kind is Kind.MODELS else tools
        allowed = place.kind in (Kind.PROVIDER, Kind.CONTROLS) if is_folder else loose
    else:
        allowed = True
    if not allowed:
        raise fail(errno.EINVAL)
    return place


class TreeMutations:
    def __init__(self, tree: Tree, vanished: Callable[[Node, str], None]) -> None:
        """`vanished` tells the kernel that a generated entry is gone."""
        self._tree = tree
        self._nodes = tree.nodes
        self._store = tree.store
        self._vanished = vanished
        self._roster = SocketList(tree.instance, tree.nodes.tree)
        self._last_unlinked: tuple[tuple[int, Node, str], bytes] | None = None

    def _own(self, parent: Node, spot: BackingPath, mode: int, caller: Credentials) -> None:
        """Give a new entry the owner and mode that a local filesystem would."""
        around = self._nodes.spot(parent).stat()
        inherits = around.st_mode & stat.S_ISGID
        give(spot, caller.uid, around.st_gid if inherits else caller.gid)
        if stat.S_ISLNK(mode):
            return
        bits = stat.S_IMODE(mode) | (inherits if stat.S_ISDIR(mode) else 0)
        # A group's space stays writable by the group, whatever each member's umask.
        if inherits and around.st_mode & stat.S_IWGRP and parent.path.startswith("shared/"):
            bits |= (bits & 0o700) >> 3
        os.chmod(spot.name, bits, dir_fd=spot.folder)

    def create(
        self, parent: Node, name: str, mode: int, flags: int, caller: Credentials
    ) -> tuple[Node, Handle]:
        place = _admit(parent, name, mode)
        if place.kind is Kind.CONTROL:
            # `mv` from another filesystem unlinks and then creates; a refusal must lose nothing.
            key, old = self._last_unlinked or (None, b"")
            default = place.controls[name].default.encode()
            content = old if key == (caller.pid, parent, name) else default
            self._store.create(parent, name, content, caller)
            node = self._nodes.obtain(parent, name, place)
            return node, ControlEditHandle(self._store, node, flags | os.O_TRUNC, caller)
        spot = self._nodes.at(parent, name)
        fd = spot.open(flags & os.O_ACCMODE | os.O_CREAT | os.O_EXCL)
        try:
            self._own(parent, spot, mode, caller)
        except OSError:
            os.close(fd)
            raise
        node = self._nodes.obtain(parent, name, place)
        return node, DiskHandle(node, fd)

    def make(
        self, parent: Node, name: str, mode: int, caller: Credentials, target: str = ""
    ) -> Node:
        """A directory, symlink, pipe, socket or empty file."""
        place = _admit(parent, name, mode)
        if stat.S_ISCHR(mode) or stat.S_ISBLK(mode) or place.kind is Kind.CONTROL:
            raise fail(errno.EPERM)
        spot = self._nodes.at(parent, name)
        if stat.S_ISDIR(mode):
            os.mkdir(name, 0o700, dir_fd=spot.folder)
        elif stat.S_ISLNK(mode):
            os.symlink(target, name, dir_fd=spot.folder)
        else:
            os.mknod(name, stat.S_IFMT(mode) | 0o600, dir_fd=spot.folder)
        node = self._nodes.obtain(parent, name, place)
        if place.kind is Kind.CONTROLS:
            self._store.populate(node, caller)
            self._roster.change(added=place)
        self._own(parent, self._nodes.at(parent, name), mode, caller)
        return node

    def link(self, node: Node, parent: Node, name: str) -> None:
        old = self._nodes.spot(node)
        if node.generated or node.place is not PLAIN:
            raise fail(errno.EPERM)
        found = old.stat()
        if _admit(parent, name, found.st_mode) is not PLAIN:
            raise fail(errno.EPERM)
        folder = self._nodes.folder(parent)
        os.link(
            old.name, name, src_dir_fd=old.folder, dst_dir_fd=folder, follow_symlinks=old.follow
        )
        self._nodes.note_hard_link(node, found.st_ino)
        self._nodes.attach(node, parent, name)

    def _dropped(self, parent: Node, name: str, found: os.stat_result) -> None:
        self._nodes.detach(parent, name)
        if found.st_nlink <= 1:
            self._nodes.note_last_link_gone(found.st_ino)

    def unlink(self, parent: Node, name: str, caller: Credentials) -> None:
        node = self._tree.lookup(parent, name, caller)
        if parent.place.kind in _FIXED:
            raise fail(errno.EPERM)
        if node.generated:
            # It goes with its object's folder. Pretend only where `rm -r` has to pass by.
            if parent.place.kind is Kind.COLLECTION and not _is_private(parent):
                raise fail(errno.EPERM)
            self._nodes.detach(parent, name, node.viewer)
            return
        if node.place.kind is Kind.CONTROL:
            self._last_unlinked = (caller.pid, parent, name), self._store.read(parent, name)
        spot = self._nodes.at(parent, name)
        found = spot.stat()
        os.unlink(name, dir_fd=spot.folder)
        self._dropped(parent, name, found)

    def rmdir(self, parent: Node, name: str) -> None:
        if parent.place.kind in _FIXED:
            raise fail(errno.EPERM)
        place, folder = parent.place_of(name), self._nodes.folder(parent)
        if place.kind is Kind.CONTROLS:
            with open_folder(folder, name) as controls:
                self._store.drop_logs(controls)
        os.rmdir(name, dir_fd=folder)
        self._nodes.detach(parent, name)
        if place.kind is Kind.CONTROLS:
            self._retire(parent, place)

    def _retire(self, parent: Node, place: PathInfo, successor: PathInfo | None = None) -> None:
        self._roster.change(removed=place, added=successor)
        for name in (place.name, f"{place.name}.sock"):
            node = parent.children.get((name, None))
            if node and node.generated:
                self._nodes.detach(parent, name)
                self._tree.stale(node)
                self._vanished(parent, name)

    async def rename(
        self, old: tuple[Node, str], new: tuple[Node, str], flags: int, caller: Credentials
    ) -> None:
        node = self._tree.lookup(*old, caller)
        if node.generated or old[0].place.kind in _FIXED:
            raise fail(errno.EPERM)
        found = self._nodes.at(*old).stat()
        place = _admit(*new, found.st_mode)
        kinds = {node.place.kind, place.kind}
        if flags & pyfuse3.RENAME_EXCHANGE:
            return self._exchange(node, old, new, caller)
        if Kind.CONTROL in kinds:
            # We copy its content, and a rename needs no right to read that.
            if found.st_nlink > 1 or not caller.identity().may(found, 4):
                raise fail(errno.EXDEV)
            await self._rename_control(node, old, new, place, caller)
        elif kinds.issubset(_ORDINARY) or (kinds == {Kind.CONTROLS} and old[0] is new[0]):
            self._replace(old, new, flags)
        else:
            # Its files would change their meaning unchecked. `mv` then copies, which checks them.
            raise fail(errno.EXDEV)
        if place.kind is Kind.CONTROLS:
            self._retire(old[0], node.place, place)
        self._nodes.detach(*old)
        self._nodes.detach(*new)
        self._nodes.attach(node, *new)
        node.place = place
        if place.kind is Kind.CONTROLS:
            for (name, _), child in node.children.items():
                child.place = node.place_of(name)
        self._tree.stale(node)
        return None

    def _replace(self, old: tuple[Node, str], new: tuple[Node, str], flags: int) -> None:
        replaced = None
        with suppress(FileNotFoundError):
            replaced = self._nodes.at(*new).stat()
        linux.rename(self._nodes.folder(old[0]), old[1], self._nodes.folder(new[0]), new[1], flags)
        if replaced:
            self._dropped(*new, replaced)

    def _exchange(
        self, node: Node, old: tuple[Node, str], new: tuple[Node, str], caller: Credentials
    ) -> None:
        other = self._tree.lookup(*new, caller)
        if other.generated or {old[0].place_of(old[1]), new[0].place_of(new[1])} != {PLAIN}:
            raise fail(errno.EINVAL)
        _admit(*old, self._nodes.at(*new).stat().st_mode)
        folders = self._nodes.folder(old[0]), self._nodes.folder(new[0])
        linux.rename(folders[0], old[1], folders[1], new[1], pyfuse3.RENAME_EXCHANGE)
        self._nodes.detach(*old)
        self._nodes.detach(*new)
        self._nodes.attach(node, *new)
        self._nodes.attach(other, *old)

    async def _rename_control(
        self,
        node: Node,
        old: tuple[Node, str],
        new: tuple[Node, str],
        place: PathInfo,
        caller: Credentials,
    ) -> None:
        """A rename onto a control is a checked write.

        One away from it leaves the control in place, since editors move the original aside before
        they write, and neither the gap nor a refused write may cost the old content.
        """
        data = self._nodes.at(*old).read(CONTROL_BYTES + 1)
        like = None
        if place.kind is Kind.CONTROL:
            self._store.check(*new, data, caller)
        else:
            like = self._nodes.at(*old).stat()
        async with self._store.committing:
            await self._store.commit(*new, data, like)
        if node.place.kind is not Kind.CONTROL:
            os.unlink(old[1], dir_fd=self._nodes.folder(old[0]))

    def set_attributes(
        self, node: Node, wanted: pyfuse3.EntryAttributes, fields: pyfuse3.SetattrFields
    ) -> None:
        """Everything but the size."""
        mode = stat.S_IMODE(wanted.st_mode)
        if node.place.kind is Kind.EXECUTABLE:
            parent, name = node.link
            spot, mode = self._nodes.at(parent, f"{name}.d"), mode & 0o555 | 0o200
            if folder := parent.children.get((spot.name, None)):
                self._tree.stale(folder)
        elif node.generated or node is self._nodes.root:
            if fields.update_mode or fields.update_uid or fields.update_gid:
                raise fail(errno.EPERM)
            return
        else:
            spot = self._nodes.spot(node)
        if fields.update_uid or fields.update_gid:
            uid = wanted.st_uid if fields.update_uid else -1
            spot.chown(uid, wanted.st_gid if fields.update_gid else -1)
        if fields.update_mode:
            if stat.S_ISLNK(spot.stat().st_mode):
                raise fail(errno.EOPNOTSUPP)
            os.chmod(spot.name, mode, dir_fd=spot.folder)
        if fields.update_atime or fields.update_mtime:
            now = spot.stat()
            times = (
                wanted.st_atime_ns if fields.update_atime else now.st_atime_ns,
                wanted.st_mtime_ns if fields.update_mtime else now.st_mtime_ns,
            )
            os.utime(spot.name, ns=times, dir_fd=spot.folder, follow_symlinks=spot.follow)
        if node.place.kind is Kind.CONTROLS and (
            executable := node.link[0].children.get((node.place.name, None))
        ):
            self._tree.stale(executable)
