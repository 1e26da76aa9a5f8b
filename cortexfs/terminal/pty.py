"""A pipe or a PTY whose output is passed on as it comes."""

import asyncio
import codecs
import fcntl
import os
import signal
import struct
import subprocess
import termios
from collections.abc import Callable
from contextlib import suppress

from cortexfs.abi.limits import KIB, MIB
from cortexfs.host import linux, own_process

INTERRUPT = "\x03"
# More than a pipe or a PTY holds, so one drain takes all that was written before it.
_DRAIN_BYTES = 128 * KIB
_LOCAL_MODES = 3


class OutputReader:
    """Passes a descriptor's output to a sink. We hold the writing end too, so there is no EOF."""

    def __init__(self, fd: int, sink: Callable[[str], None]) -> None:
        self.fd = fd
        self._sink = sink
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        os.set_blocking(fd, False)
        asyncio.get_running_loop().add_reader(fd, self.drain)

    def drain(self) -> None:
        data = bytearray()
        with suppress(OSError):
            while len(data) < _DRAIN_BYTES and (piece := os.read(self.fd, _DRAIN_BYTES)):
                data += piece
        if text := self._decode(data):
            self._sink(text)


def _become_session_leader() -> None:
    fcntl.ioctl(1, termios.TIOCSCTTY, 0)
    own_process.adopt_orphans()
    # A service may be started with signals ignored, and a shell could never undo that.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR2):
        signal.signal(number, signal.SIG_DFL)


class Pty(OutputReader):
    """A pseudo-terminal that outlasts the programs that run on it."""

    def __init__(self, sink: Callable[[str], None]) -> None:
        master, self._slave = os.openpty()
        super().__init__(master, sink)
        self._modes = termios.tcgetattr(self._slave)
        self._modes[0] |= 0o40000  # IUTF8, so that erasing takes a whole character.
        self._keys = bytearray()
        self.resize(24, 80)

    def spawn(
        self, command: list[str], cwd: str, variables: dict[str, str], stdin: int | None = None
    ) -> subprocess.Popen[bytes]:
        """Start a session leader on this terminal. It keeps all of its descendants below it."""
        termios.tcsetattr(self._slave, termios.TCSANOW, self._modes)
        return subprocess.Popen(
            command,
            cwd=cwd if os.path.isdir(cwd) else "/",
            env=os.environ | {"TERM": "xterm-256color"} | variables,
            stdin=self._slave if stdin is None else stdin,
            stdout=self._slave,
            stderr=self._slave,
            start_new_session=True,
            preexec_fn=_become_session_leader,
        )

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def signal(self, number: signal.Signals) -> None:
        """Send a signal to the foreground job."""
        with suppress(OSError):
            if (group := os.tcgetpgrp(self.fd)) > 0:
                os.killpg(group, number)

    def type(self, text: str) -> None:
        if INTERRUPT in text:
            self._keys.clear()  # Ctrl-C must not wait behind a paste that nothing reads.
        self._keys += text.encode()[: max(0, 4 * MIB - len(self._keys))]
        asyncio.get_running_loop().add_writer(self.fd, self._write_keys)

    def reset(self) -> str:
        """Undo what a program did to the terminal, and return the keys that it left unread."""
        raw = termios.tcgetattr(self._slave)
        raw[_LOCAL_MODES] &= ~termios.ICANON
        raw[-1][termios.VMIN] = raw[-1][termios.VTIME] = 0
        termios.tcsetattr(self._slave, termios.TCSANOW, raw)
        unread = b""
        with suppress(OSError):
            unread = os.read(self._slave, _DRAIN_BYTES)
        termios.tcsetattr(self._slave, termios.TCSANOW, self._modes)
        os.set_blocking(self._slave, True)
        unread, self._keys = unread + self._keys, bytearray()
        return unread.decode(errors="ignore").replace("\0", "")

    def _write_keys(self) -> None:
        with suppress(BlockingIOError):
            del self._keys[: os.write(self.fd, self._keys[: 4 * KIB])]
        if not self._keys:
            asyncio.get_running_loop().remove_writer(self.fd)


async def wait_readable(*descriptors: int) -> None:
    """Wait until any of these can be read."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    for fd in descriptors:
        loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        for fd in descriptors:
            loop.remove_reader(fd)


async def wait_for_exit(process: subprocess.Popen[bytes]) -> int:
    """Wait for a process, and return its status as a shell would give it."""
    if process.poll() is None:
        handle = linux.pidfd_open(process.pid)
        try:
            await wait_readable(handle)
        finally:
            os.close(handle)
    status = process.wait()
    return status if status >= 0 else 128 - status
