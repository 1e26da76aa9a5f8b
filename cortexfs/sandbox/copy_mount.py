"""Holding a private copy, and its overlay, while a sandbox shows it."""

import os
import re
import socket
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.copies import making, unshare
from cortexfs.copies.store import MOUNT_LOCK, WorkspaceCopy
from cortexfs.host import files
from cortexfs.host.python_commands import host_command
from cortexfs.sandbox.copy_keeper import READY
from cortexfs.sandbox.monitor import Monitor, Note
from cortexfs.service import sockets
from cortexfs.tools.protocol import Result

_CROSS_DEVICE = lazy_pattern(r"cross-device link|\bEXDEV\b", re.IGNORECASE)

# These may outlive the sandbox that started them, so each is reaped when the next one starts.
_helpers: list[subprocess.Popen[bytes]] = []


class _MountError(CtxError):
    """The keeper could not mount the copy."""


def _start_helper(module: str, words: list[str], stdin: int, group: int | None) -> None:
    command = host_command(module)
    _helpers[:] = [helper for helper in _helpers if helper.poll() is None]
    _helpers.append(
        subprocess.Popen([*command, *words], stdin=stdin, env={}, cwd="/", process_group=group)
    )


class CopyMount(Monitor):
    """One sandbox's hold on a copy, and its connection to the keeper if the copy needs one."""

    def __init__(
        self, copy: WorkspaceCopy, report: Callable[[str], None], *, may_assume: bool = False
    ) -> None:
        """Hold the copy, and mount it if it has snapshots. This blocks.

        With `may_assume`, a new keeper is taken to succeed, and is left to work until `wait`.
        """
        self.namespaces: list[int] = []
        """The keeper's user and mount namespaces, in which to start the sandbox."""
        self._keeper: socket.socket | None = None
        self._starting: socket.socket | None = None
        self._has_failed = False
        with files.locked(copy.folder):
            self.copy = WorkspaceCopy.at(copy.folder)  # A sync may have changed its snapshots.
            if not self.copy.is_made:
                raise CtxError("EAGAIN", "the private copy has just been discarded", "try again")
            if self.copy.lower_layers and not self._join():
                self._start_keeper()
                if not may_assume:
                    self._wait_or_flatten(report)
            self._hold = self.copy.hold()

    def wait(self) -> None:
        """Return once the copy is mounted. This blocks."""
        keeper, self._starting = self._starting, None
        if keeper and (answer := self._receive(keeper)) != READY:
            self._has_failed = True
            raise _MountError("ENXIO", os.fsdecode(answer) or "the copy could not be mounted")

    def has_not_failed(self) -> bool:
        return not self._has_failed

    def _wait_or_flatten(self, report: Callable[[str], None]) -> None:
        try:
            self.wait()
        except _MountError as error:
            report(f"copying the large ignored folders, as no overlay works: {error.cause}")
            making.make_flat(self.copy)

    async def start(self, pid: int, nursery: trio.Nursery) -> None:
        folders = (f"{self.copy.snapshots}/{shared.snapshot}" for shared in self.copy.shared)
        if linked := [f for f in folders if os.path.exists(f"{f}/{unshare.LINKED}")]:
            _start_helper(unshare.__name__, linked, subprocess.DEVNULL, None)

    def _receive(self, keeper: socket.socket) -> bytes:
        answer = b""
        with suppress(ConnectionError):
            answer, self.namespaces, *_ = socket.recv_fds(keeper, 4096, 2, socket.MSG_CMSG_CLOEXEC)
        if answer == READY:
            self._keeper = keeper
        else:
            keeper.close()
        return answer

    def _join(self) -> bool:
        with suppress(CtxError):
            self._receive(sockets.connect(f"{self.copy.folder}/socket", timeout=0))
        return self._keeper is not None

    def _start_keeper(self) -> None:
        copy, path = self.copy, f"{self.copy.folder}/socket"
        words = [copy.tree, f"{copy.folder}/work", f"{copy.folder}/{MOUNT_LOCK}"]
        with sockets.listen(path) as listener:
            self._starting = sockets.connect(path)
            # Other runtimes may join it, so it must not end with our process group.
            module = "cortexfs.sandbox.copy_keeper"
            _start_helper(module, [*words, *copy.lower_layers], listener.fileno(), 0)

    def refresh(self) -> None:
        """Make the overlay show what has been changed in the copy's folder from the host."""
        if not self._keeper:
            return
        with suppress(OSError):
            if self._keeper.send(b"r") and self._keeper.recv(1):
                return
        cause = "the process that kept the private copy mounted has ended"
        raise CtxError("EIO", cause, "repeat the call, which starts a new sandbox")

    async def before_call(self) -> None:
        self.refresh()

    def after_call(self, result: Result) -> Iterable[Note]:
        if not (self._keeper and _CROSS_DEVICE.search(result.content)):
            return []
        shared = ", ".join(os.fsdecode(shared.path) for shared in self.copy.shared[:5])
        text = (
            f"this workspace is a private copy that shares {shared} with others, so rename() fails"
            " for a folder in or above that. `mv` works, and so does any rename after"
            " `mv DIR DIR.tmp && mv DIR.tmp DIR`"
        )
        return [Note(text)]

    def close(self) -> None:
        while self.namespaces:
            os.close(self.namespaces.pop())
        if keeper := self._keeper or self._starting:
            keeper.close()
        self._hold.close()
