"""Control files and logs on disk. A control file changes whole or not at all."""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import trio

from cortexfs.abi.controls import AgentFile, Control
from cortexfs.abi.errors import CtxError
from cortexfs.abi.layout import Kind, PathInfo
from cortexfs.abi.limits import CONTROL_BYTES, MIB
from cortexfs.abi.text import one_line
from cortexfs.fs.nodes import BackingPath, Credentials, Node, Nodes, fail, names_in
from cortexfs.fs.state import STAGING
from cortexfs.host.files import FOLDER

T = TypeVar("T")

# Each caller has a log of its own, kept under this prefix and shown as `log`.
LOG_PREFIX = ".log-of-"
_LOG_BYTES = MIB


def give(spot: BackingPath, uid: int, gid: int) -> None:
    """Hand a new file to its owner. Without root, it is the owner's already."""
    if os.getuid() == 0:
        spot.chown(uid, gid)


def peek(folder: int | None, control: Control[T]) -> T:
    """A control's value for the mount's own use: its default if it is missing or damaged."""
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


class ControlStore:
    def __init__(self, nodes: Nodes, stale: Callable[[Node], None]) -> None:
        self._nodes = nodes
        self._stale = stale
        self._staging = os.open(STAGING, FOLDER, dir_fd=nodes.tree)
        self.committing = trio.Lock()

    def read(self, folder: Node, name: str) -> bytes:
        return self._nodes.at(folder, name).read(CONTROL_BYTES + 1)

    def check(self, folder: Node, name: str, data: bytes, caller: Credentials) -> None:
        control = folder.place.controls[name]
        try:
            _check_identity(control, control.load(data), caller)
        except CtxError as error:
            raise self.refuse(folder, name, error, caller) from None

    def refuse(self, folder: Node, name: str, error: CtxError, caller: Credentials) -> OSError:
        """Log the reason, since an errno cannot carry it."""
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        reason = one_line("; ".join(filter(None, (error.cause, error.remedy))), 600)
        with suppress(OSError):
            line = f"{stamp} {name}: write refused: {reason}\n"
            self.append_log(folder, self.viewer(folder, caller.uid), line.encode())
        return fail({"EMSGSIZE": errno.EFBIG, "EPERM": errno.EPERM}.get(error.code, errno.EINVAL))

    async def commit(
        self, folder: Node, name: str, data: bytes, like: os.stat_result | None = None
    ) -> None:
        """Replace a file with checked data. It keeps its owner and mode, or takes `like`'s."""
        staged = BackingPath(os.urandom(8).hex(), self._staging)
        try:
            with open(staged.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as file:
                # An emptied file commits at release, for which no caller waits. With no await
                # here, it is in place before that caller's next request.
                if data:
                    file.write(data)
                    file.flush()
                    await trio.to_thread.run_sync(os.fsync, file.fileno())
                self._install(staged, file.fileno(), folder, name, like)
        except BaseException:
            with suppress(OSError):
                os.unlink(staged.name, dir_fd=self._staging)
            raise

    def _install(
        self, staged: BackingPath, fd: int, folder: Node, name: str, like: os.stat_result | None
    ) -> None:
        target = self._nodes.at(folder, name)
        try:
            like = like or target.stat()
            mode = like.st_mode & 0o777
        except FileNotFoundError:
            like, mode = self._nodes.spot(folder).stat(), 0o644
        give(staged, like.st_uid, like.st_gid)
        os.fchmod(fd, mode)
        # Readers cache by time stamp, and the kernel's own clock is too coarse for that.
        os.utime(fd, ns=(time.time_ns(),) * 2)
        os.rename(staged.name, name, src_dir_fd=self._staging, dst_dir_fd=target.folder)
        place = folder.place_of(name)
        if (place.kind, place.family, name) == (Kind.CONTROL, "agent", AgentFile.owner.name):
            self._hand_over(folder)
        parent, _ = folder.link
        executable = parent.children.get((folder.place.name, None))
        for node in (folder.children.get((name, None)), executable):
            if node:
                self._stale(node)

    def _hand_over(self, folder: Node) -> None:
        owner = peek(self._nodes.folder(folder), AgentFile.owner)
        if owner is not None:
            for name in (".", *folder.place.controls):
                with suppress(FileNotFoundError):
                    give(self._nodes.at(folder, name), owner, -1)
            for node in (folder, *folder.children.values()):
                self._stale(node)

    def create(self, folder: Node, name: str, data: bytes, caller: Credentials) -> None:
        spot = self._nodes.at(folder, name)
        with open(spot.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(data)
        give(spot, caller.uid, caller.gid)

    def populate(self, folder: Node, caller: Credentials) -> None:
        """Give a new object all its control files."""
        for name, control in folder.place.controls.items():
            text = f"{caller.uid}\n" if control is AgentFile.owner else control.default
            self.create(folder, name, text.encode(), caller)

    def viewer(self, folder: Node, uid: int) -> int:
        """Whose status and log a caller sees: its own, unless the agent has an identity."""
        place: PathInfo = folder.place
        named = peek(self._nodes.folder(folder), AgentFile.uid) if place.family == "agent" else None
        return uid if named is None else named

    def log_spot(self, folder: Node, viewer: int | None) -> BackingPath:
        return self._nodes.at(folder, f"{LOG_PREFIX}{viewer}")

    def append_log(self, folder: Node, viewer: int | None, data: bytes) -> None:
        spot = self.log_spot(folder, viewer)
        with open(spot.open(os.O_RDWR | os.O_CREAT | os.O_APPEND), "a+b") as file:
            if file.tell() + len(data) > _LOG_BYTES:
                file.seek(max(0, file.tell() - _LOG_BYTES // 2))
                data = file.read().partition(b"\n")[2] + data
                file.truncate(0)
            file.write(data)

    def drop_logs(self, folder: int) -> None:
        """Remove an object's logs, if they alone keep its folder from being empty."""
        names = names_in(folder)
        if all(name.startswith(LOG_PREFIX) for name in names):
            for name in names:
                os.unlink(name, dir_fd=folder)
