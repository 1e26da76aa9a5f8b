"""Translate pyfuse3's requests into calls on the tree. Only this module turns errors into errno."""

import errno
import functools
import itertools
import os
import stat
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

import pyfuse3
import trio
from pyfuse3 import (
    EntryAttributes,
    FileHandleT,
    FileInfo,
    FileNameT,
    InodeT,
    RequestContext,
    XAttrNameT,
)

from cortexfs.abi.layout import LAST_RECORDS, TOOLS_VERSION, Kind
from cortexfs.fs import change_log, xattrs
from cortexfs.fs.handles import DiskHandle, Handle
from cortexfs.fs.mutations import TreeMutations
from cortexfs.fs.nodes import BackingPath, Credentials, Node, fail
from cortexfs.fs.tree import Tree, missing_entry
from cortexfs.host.files import closing_fd
from cortexfs.service.activation import log
from cortexfs.service.instance import Instance

P = ParamSpec("P")
T = TypeVar("T")

_STATFS = ("bsize", "frsize", "blocks", "bfree", "bavail", "files", "ffree", "favail", "namemax")


def _errors_as_errno(handler: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Convert a handler's exceptions to FUSEError. Any other would end the mount's main loop."""

    @functools.wraps(handler)
    async def answer(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await handler(*args, **kwargs)
        except OSError as error:
            # One ENOSYS would turn the operation off for the whole mount.
            code = errno.EOPNOTSUPP if error.errno == errno.ENOSYS else error.errno
            raise pyfuse3.FUSEError(code or errno.EIO) from None
        except Exception:
            log.exception("bug in the %s handler", handler.__name__)
            raise pyfuse3.FUSEError(errno.EIO) from None

    return answer


def _caller(ctx: RequestContext) -> Credentials:
    return Credentials(ctx.uid, ctx.gid, ctx.pid)


def _invalidate_attributes(node: Node) -> None:
    with suppress(OSError):  # The kernel may have dropped the inode already.
        pyfuse3.invalidate_inode(InodeT(node.inode), attr_only=True)


def _invalidate_entry(parent: Node, name: str) -> None:
    entry = FileNameT(os.fsencode(name))
    pyfuse3.invalidate_entry_async(InodeT(parent.inode), entry, ignore_enoent=True)


@dataclass
class _DirectoryListing:
    node: Node
    caller: Credentials
    names: list[str] = field(default_factory=list)


class Operations(pyfuse3.Operations):
    """The FUSE request handlers. The mount's process has one for its lifetime.

    It owns the tree and the open handles. Handlers run as trio tasks in one thread, so they can
    interleave only at an await.
    """

    supports_dot_lookup = False

    def __init__(self, instance: Instance, tree: int) -> None:
        super().__init__()
        self._tree = Tree(instance, tree, _invalidate_attributes)
        self._nodes = self._tree.nodes
        self._mutations = TreeMutations(self._tree, _invalidate_entry)
        self._changes = self._tree.changes
        self._numbers = itertools.count(1)
        self._handles: dict[int, Handle] = {}
        self._listings: dict[int, _DirectoryListing] = {}

    def _entry(self, node: Node, ctx: RequestContext) -> EntryAttributes:
        entry = self._tree.attributes(node, _caller(ctx))
        node.lookups += 1
        return entry

    def _note_change(self, parent: int, name: bytes) -> tuple[Node, str]:
        """Record that an entry is about to be created, moved or removed, and return it."""
        location = self._nodes[parent], os.fsdecode(name)
        self._changes.note(*location)
        return location

    def _register_handle(self, handle: Handle) -> FileInfo:
        number = FileHandleT(next(self._numbers))
        self._handles[number] = handle
        return FileInfo(number, direct_io=not handle.cached, keep_cache=handle.cached)

    def _make(
        self, parent: int, name: bytes, mode: int, ctx: RequestContext, target: bytes = b""
    ) -> EntryAttributes:
        location = self._note_change(parent, name)
        node = self._mutations.make(*location, mode, _caller(ctx), os.fsdecode(target))
        return self._entry(node, ctx)

    @_errors_as_errno
    async def lookup(self, parent_inode: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        request = self._nodes[parent_inode], os.fsdecode(name), _caller(ctx)
        if self._mutations.hidden.hides(*request):
            raise fail(errno.ENOENT)
        try:
            return self._entry(self._tree.lookup(*request), ctx)
        except FileNotFoundError:
            # Only a plain folder gets no entry that the kernel does not see made.
            if request[0].info.kind is not Kind.PLAIN:
                raise
            return missing_entry()

    async def forget(self, inode_list: Sequence[tuple[InodeT, int]]) -> None:
        try:
            for inode, count in inode_list:
                self._nodes.forget(inode, count)
        except Exception:  # This request has no reply, so not even FUSEError may escape.
            log.exception("bug in the forget handler")

    @_errors_as_errno
    async def getattr(self, inode: int, ctx: RequestContext) -> EntryAttributes:
        return self._tree.attributes(self._nodes[inode], _caller(ctx))

    @_errors_as_errno
    async def setattr(
        self,
        inode: int,
        attr: EntryAttributes,
        fields: pyfuse3.SetattrFields,
        fh: int | None,
        ctx: RequestContext,
    ) -> EntryAttributes:
        node = self._nodes[inode]
        if fields.update_size and fh is not None:
            await self._handles[fh].truncate(attr.st_size)
        elif fields.update_size:
            handle = self._tree.open(node, os.O_WRONLY, _caller(ctx))
            try:
                await handle.truncate(attr.st_size)
            finally:
                await handle.release()
        self._changes.note(node)
        self._mutations.set_attributes(node, attr, fields, _caller(ctx))
        return self._tree.attributes(node, _caller(ctx))

    @_errors_as_errno
    async def readlink(self, inode: int, ctx: RequestContext) -> FileNameT:
        return FileNameT(self._tree.readlink(self._nodes[inode], _caller(ctx)))

    @_errors_as_errno
    async def mknod(
        self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        return self._make(parent_inode, name, mode, ctx)

    @_errors_as_errno
    async def mkdir(
        self, parent_inode: int, name: bytes, mode: int, ctx: RequestContext
    ) -> EntryAttributes:
        return self._make(parent_inode, name, stat.S_IFDIR | mode, ctx)

    @_errors_as_errno
    async def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        return self._make(parent_inode, name, stat.S_IFLNK, ctx, target)

    @_errors_as_errno
    async def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        node = self._nodes[inode]
        self._mutations.link(node, *self._note_change(new_parent_inode, new_name))
        return self._entry(node, ctx)

    @_errors_as_errno
    async def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        self._mutations.unlink(*self._note_change(parent_inode, name), _caller(ctx))

    @_errors_as_errno
    async def rmdir(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        self._mutations.rmdir(*self._note_change(parent_inode, name))

    @_errors_as_errno
    async def rename(
        self,
        parent_inode_old: int,
        name_old: bytes,
        parent_inode_new: int,
        name_new: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        if flags & ~(pyfuse3.RENAME_EXCHANGE | pyfuse3.RENAME_NOREPLACE):
            raise fail(errno.EINVAL)
        old = self._note_change(parent_inode_old, name_old)
        new = self._note_change(parent_inode_new, name_new)
        await self._mutations.rename(old, new, flags, _caller(ctx))

    @_errors_as_errno
    async def create(
        self, parent_inode: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        location = self._note_change(parent_inode, name)
        node, handle = self._mutations.create(*location, mode, flags, _caller(ctx))
        return self._register_handle(handle), self._entry(node, ctx)

    @_errors_as_errno
    async def open(self, inode: int, flags: int, ctx: RequestContext) -> FileInfo:
        node = self._nodes[inode]
        handle = self._tree.open(node, flags, _caller(ctx))
        if flags & os.O_TRUNC:
            self._changes.note(node)
            if node.info.kind is Kind.LOG:
                await handle.truncate(0)
        return self._register_handle(handle)

    @_errors_as_errno
    async def read(self, fh: int, off: int, size: int) -> bytes:
        return self._handles[fh].read(off, size)

    @_errors_as_errno
    async def write(self, fh: int, off: int, buf: bytes) -> int:
        handle = self._handles[fh]
        if isinstance(handle, DiskHandle):
            self._changes.note(handle.node)
        return await handle.write(off, buf)

    @_errors_as_errno
    async def flush(self, fh: int) -> None:
        await self._handles[fh].flush()

    @_errors_as_errno
    async def fsync(self, fh: int, datasync: bool) -> None:
        await self._handles[fh].sync()

    @_errors_as_errno
    async def release(self, fh: int) -> None:
        await self._handles.pop(fh).release()

    @_errors_as_errno
    async def opendir(self, inode: int, ctx: RequestContext) -> FileHandleT:
        number = FileHandleT(next(self._numbers))
        self._listings[number] = _DirectoryListing(self._nodes[inode], _caller(ctx))
        return number

    @_errors_as_errno
    async def readdir(self, fh: int, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        listing = self._listings[fh]
        folder, caller = listing.node, listing.caller
        # A cursor indexes this snapshot, so it survives inserts and deletes.
        if start_id == 0 or not listing.names:
            listing.names = [".", "..", *self._tree.names(folder, caller)]
        for index in range(start_id, len(listing.names)):
            name = listing.names[index]
            try:
                if index >= 2:
                    node = self._tree.lookup(folder, name, caller)
                else:
                    node = folder.link[0] if index and folder.links else folder
                entry = self._tree.attributes(node, caller)
            except FileNotFoundError:
                continue
            if not pyfuse3.readdir_reply(token, FileNameT(os.fsencode(name)), entry, index + 1):
                self._nodes.forget(node.inode, 0)
                return
            node.lookups += index >= 2

    @_errors_as_errno
    async def releasedir(self, fh: int) -> None:
        del self._listings[fh]

    @_errors_as_errno
    async def fsyncdir(self, fh: int, datasync: bool) -> None:
        with closing_fd(
            BackingPath(".", self._nodes.folder(self._listings[fh].node)).open(os.O_RDONLY)
        ) as fd:
            await trio.to_thread.run_sync(os.fsync, fd)

    @_errors_as_errno
    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        found, answer = os.statvfs(self._nodes.tree), pyfuse3.StatvfsData()
        for name in _STATFS:
            setattr(answer, f"f_{name}", getattr(found, f"f_{name}"))
        return answer

    @_errors_as_errno
    async def getxattr(self, inode: int, name: bytes, ctx: RequestContext) -> bytes:
        node, attribute = self._nodes[inode], os.fsdecode(name)
        if attribute.startswith(change_log.ATTRIBUTE):
            cursor = attribute.removeprefix(change_log.ATTRIBUTE)
            return self._changes.read(node, cursor, _caller(ctx))
        if attribute == TOOLS_VERSION:
            return self._changes.tools_version()
        if attribute.startswith(LAST_RECORDS):
            return xattrs.last_records(self._nodes, node, attribute.removeprefix(LAST_RECORDS))
        if xattrs.is_users_own(node, attribute):
            with xattrs.backing_file(self._nodes, node) as path:
                return os.getxattr(path, name)
        return os.fsencode(await xattrs.read(self._tree, node, attribute, _caller(ctx)))

    @_errors_as_errno
    async def listxattr(self, inode: int, ctx: RequestContext) -> Sequence[XAttrNameT]:
        # The kernel serves user attributes on files and directories alone.
        mode = self._tree.attributes(node := self._nodes[inode], _caller(ctx)).st_mode
        names = xattrs.names(self._nodes, node) if stat.S_ISREG(mode) or stat.S_ISDIR(mode) else []
        return [XAttrNameT(os.fsencode(name)) for name in names]

    def _holding(self, inode: int, name: bytes) -> AbstractContextManager[str]:
        if not xattrs.is_users_own(self._nodes[inode], os.fsdecode(name)):
            raise fail(errno.EOPNOTSUPP)  # cp, mv and editors silently ignore only this errno.
        return xattrs.backing_file(self._nodes, self._nodes[inode])

    @_errors_as_errno
    async def setxattr(self, inode: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        with self._holding(inode, name) as path:
            os.setxattr(path, name, value)

    @_errors_as_errno
    async def removexattr(self, inode: int, name: bytes, ctx: RequestContext) -> None:
        with self._holding(inode, name) as path:
            os.removexattr(path, name)
