"""Store control files and logs on disk. A control file is validated, then replaced atomically.

Each write checks the complete lines so far, and closing the file commits it. If a later write on
the same handle fails, that commit is undone. An object's folder accepts a temporary file of any
name, which is checked when it is renamed into place. If a control file is renamed away, a copy
stays in its place.
"""

import errno
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

import trio

from cortexfs.abi import approval_names
from cortexfs.abi.controls import AgentFile, Control
from cortexfs.abi.errors import CtxError
from cortexfs.abi.layout import Kind, PathInfo
from cortexfs.abi.limits import CONTROL_BYTES, MIB
from cortexfs.abi.text import one_line
from cortexfs.fs.change_log import ChangeLog
from cortexfs.fs.nodes import BackingPath, Credentials, Node, Nodes, fail, names_in
from cortexfs.fs.state import STAGING
from cortexfs.host.files import FOLDER

T = TypeVar("T")

# Each user has a separate log, which is stored under this prefix and appears as `log`.
LOG_PREFIX = ".log-of-"
LOG_BYTES = MIB


def set_owner(backing: BackingPath, uid: int, gid: int) -> None:
    """Set the owner of a new file. A mount that is not root's has only one user, so it need not."""
    if os.getuid() == 0:
        backing.chown(uid, gid)


def read_control(folder: int | None, control: Control[T]) -> T:
    """Return a control file's value for the mount's own use, or its default if it is unreadable."""
    try:
        return control.load(BackingPath(control.name, folder).read(CONTROL_BYTES + 1))
    except (OSError, CtxError):
        return control.parse(control.default)


def _check_identity(control: Control[Any], value: Any, caller: Credentials) -> None:
    if control.names is None or caller.uid == 0:
        return
    own = {caller.uid}
    if control.names == "group":
        own = {caller.gid, *caller.identity().groups}
    if set(value if isinstance(value, tuple) else (value,)) - own - {None}:
        raise CtxError("EPERM", f"only root may name a {control.names} other than its own")


class StagedFile:
    """The next version of a control file, in the staging folder until it is moved into place."""

    def __init__(self, staging: int) -> None:
        self.path = BackingPath(os.urandom(8).hex(), staging)
        self.fd = self.path.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL)

    def reserve(self, size: int) -> None:
        if size:
            os.posix_fallocate(self.fd, 0, size)

    def close(self) -> None:
        os.close(self.fd)
        with suppress(FileNotFoundError):
            os.unlink(self.path.name, dir_fd=self.path.folder)


class ControlStore:
    """Validates and stores control files, and keeps the objects' logs.

    The mount's `Tree` owns the only one. A writer holds `committing` while it calls `commit`.
    """

    def __init__(
        self, nodes: Nodes, changes: ChangeLog, invalidate: Callable[[Node], None]
    ) -> None:
        self._nodes = nodes
        self._changes = changes
        self._invalidate = invalidate
        self._staging = os.open(STAGING, FOLDER, dir_fd=nodes.tree)
        self.committing = trio.Lock()

    def read(self, folder: Node, name: str) -> bytes:
        return self._nodes.at(folder, name).read(CONTROL_BYTES + 1)

    def check(self, folder: Node, name: str, data: bytes, caller: Credentials) -> None:
        """Raise an OSError, and log the reason, if the caller may not write this data."""
        control = folder.info.controls[name]
        try:
            value = control.load(data)
            _check_identity(control, value, caller)
            if control is AgentFile.approval:
                approval_names.check_spelling(value, self._tool_names(caller.uid))
        except CtxError as error:
            raise self.refuse(folder, name, error, caller) from None

    def _tool_names(self, uid: int) -> set[str]:
        """Return the tools in the usual folders. Only the runtime knows an agent's whole path."""
        names = set()
        for folder in ("tool", f"home/{uid}/tool"):
            with suppress(OSError):
                entries = names_in(self._nodes.tree, folder)
                names |= {entry.removesuffix(".d") for entry in entries}
        return names

    def refuse(self, folder: Node, name: str, error: CtxError, caller: Credentials) -> OSError:
        """Log why a write is refused, since an errno cannot say, and return the error."""
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        reason = one_line("; ".join(filter(None, (error.cause, error.remedy))), 600)
        with suppress(OSError):
            line = f"{stamp} {name}: write refused: {reason}\n"
            self.append_log(folder, self.viewer(folder, caller.uid), line.encode())
        return fail({"EMSGSIZE": errno.EFBIG, "EPERM": errno.EPERM}.get(error.code, errno.EINVAL))

    def stage(self) -> StagedFile:
        return StagedFile(self._staging)

    async def commit(
        self,
        folder: Node,
        name: str,
        data: bytes,
        like: os.stat_result | None = None,
        staged: StagedFile | None = None,
    ) -> None:
        """Replace a file with validated data, keeping its owner and mode or taking `like`'s."""
        with closing(staged or self.stage()) as staged:
            # An emptied file is committed at release, which no caller waits for. There is no
            # await in that case, so the file is in place before the caller's next request.
            with open(staged.fd, "wb", closefd=False) as file:
                file.write(data)
                file.truncate()
            if data:
                await trio.to_thread.run_sync(os.fsync, staged.fd)
            self._install(staged.path, staged.fd, folder, name, like)

    def _install(
        self, staged: BackingPath, fd: int, folder: Node, name: str, like: os.stat_result | None
    ) -> None:
        target = self._nodes.at(folder, name)
        try:
            like = like or target.stat()
            mode = like.st_mode & 0o777
        except FileNotFoundError:
            like, mode = self._nodes.backing_path(folder).stat(), 0o644
        set_owner(staged, like.st_uid, like.st_gid)
        os.fchmod(fd, mode)
        # Readers cache by timestamp, and the kernel's own clock is too coarse for that.
        os.utime(fd, ns=(time.time_ns(),) * 2)
        os.rename(staged.name, name, src_dir_fd=self._staging, dst_dir_fd=target.folder)
        self._changes.note(folder, name)
        info = folder.classify_child(name)
        if (info.kind, info.family, name) == (Kind.CONTROL, "agent", AgentFile.owner.name):
            self._apply_owner(folder)
        parent, _ = folder.link
        executable = parent.children.get(folder.info.name)
        for node in (folder.children.get(name), executable):
            if node:
                self._invalidate(node)

    def _apply_owner(self, folder: Node) -> None:
        """Give an agent's folder and control files to the uid in its `owner` file."""
        owner = read_control(self._nodes.folder(folder), AgentFile.owner)
        if owner is not None:
            for name in (".", *folder.info.controls):
                with suppress(FileNotFoundError):
                    set_owner(self._nodes.at(folder, name), owner, -1)
            for node in (folder, *folder.children.values()):
                self._invalidate(node)

    def create(self, folder: Node, name: str, data: bytes, caller: Credentials) -> None:
        backing = self._nodes.at(folder, name)
        with open(backing.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(data)
        set_owner(backing, caller.uid, caller.gid)

    def populate(self, folder: Node, caller: Credentials) -> None:
        """Create all the control files of a new object."""
        for name, control in folder.info.controls.items():
            text = f"{caller.uid}\n" if control is AgentFile.owner else control.default
            self.create(folder, name, text.encode(), caller)

    def viewer(self, folder: Node, uid: int) -> int:
        """Return whose status and log a caller sees: the agent's uid if set, else its own."""
        info: PathInfo = folder.info
        named = (
            read_control(self._nodes.folder(folder), AgentFile.uid)
            if info.family == "agent"
            else None
        )
        return uid if named is None else named

    def log_path(self, folder: Node, viewer: int | None) -> BackingPath:
        return self._nodes.at(folder, f"{LOG_PREFIX}{viewer}")

    def append_log(self, folder: Node, viewer: int | None, data: bytes) -> None:
        """Append to a user's log. A log that is full loses its older half."""
        backing = self.log_path(folder, viewer)
        with open(backing.open(os.O_RDWR | os.O_CREAT | os.O_APPEND), "a+b") as file:
            if file.tell() + len(data) > LOG_BYTES:
                file.seek(max(0, file.tell() - LOG_BYTES // 2))
                data = file.read().partition(b"\n")[2] + data
                file.truncate(0)
            file.write(data)

    def drop_logs(self, folder: int) -> None:
        """Remove an object's logs, if they are all that is left in its folder."""
        names = names_in(folder)
        if all(name.startswith(LOG_PREFIX) for name in names):
            for name in names:
                os.unlink(name, dir_fd=folder)
