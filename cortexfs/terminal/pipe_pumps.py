"""Copy between our own standard streams and a sandboxed command's pipes, each in a thread."""

import fcntl
import os
import select
import stat
import sys
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cortexfs.abi.limits import MIB
from cortexfs.terminal.user_terminal import write_all

_PAGE = os.sysconf("SC_PAGE_SIZE")
# A command that has read this much is taken to read to the end, and gets the rest in bulk.
_EXACT_BYTES = MIB
# A test runner writes a dot for each test, and waking a reader for each one slows it down. So after
# such a piece of a line, the next ones may gather.
_DOT_BYTES = 64
_GATHER_SECONDS = 0.004


def _unread(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def _enlarge(pipe: int) -> None:
    with suppress(OSError):  # A user has only so much room for large pipes.
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, MIB)


class InputPump:
    """Feeds our standard input to the command, and takes from it only what the command has read.

    So in `while read line; do ctx run true; done`, the loop still gets every line.
    """

    def __init__(self, sink: int) -> None:
        self._sink = sink
        self._stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _wait(self, fd: int, event: int) -> bool:
        """Wait for an event. Returns False once the command has ended or has closed its input."""
        poll = select.poll()
        poll.register(self._stopped, select.POLLIN)
        poll.register(self._sink, 0)
        poll.register(fd, event)
        ready = dict(poll.poll())
        return self._stopped not in ready and not ready.get(self._sink, 0) & select.POLLERR

    def _offer(self, is_pipe: bool) -> int:
        """Copy the next page without consuming it, and return its size."""
        if is_pipe:
            import ctypes  # Python has no tee(2).

            return max(0, int(ctypes.CDLL(None).tee(0, self._sink, _PAGE, 0)))
        return os.write(self._sink, os.pread(0, _PAGE, os.lseek(0, 0, os.SEEK_CUR)))

    def _feed_exactly(self, is_pipe: bool) -> bool:
        """Returns whether there may be more to feed."""
        # A pipe of one page is writable again only when the command has emptied it.
        fcntl.fcntl(self._sink, fcntl.F_SETPIPE_SZ, _PAGE)
        for _ in range(_EXACT_BYTES // _PAGE):
            if not (self._wait(0, select.POLLIN) and (offered := self._offer(is_pipe))):
                return False
            goes_on = self._wait(self._sink, select.POLLOUT)
            os.read(0, max(0, offered - _unread(self._sink)))
            if not goes_on:
                return False
        return True

    def _run(self) -> None:
        with suppress(OSError):
            mode = os.fstat(0).st_mode
            can_peek = stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
            if not can_peek or self._feed_exactly(stat.S_ISFIFO(mode)):
                _enlarge(self._sink)
                while self._wait(0, select.POLLIN) and (data := os.read(0, MIB)):
                    write_all(self._sink, data)
        os.close(self._sink)

    def finish(self) -> None:
        os.close(self._stop)
        self._thread.join(0.5)


class OutputPump:
    """Copies one of the command's outputs to ours. If ours closes, so does the command's."""

    def __init__(self, source: int, sink: int, on_data: Callable[[bytes], None]) -> None:
        self._source, self._sink, self._on_data = source, sink, on_data
        self.error: OSError | None = None
        self._is_open = True
        self._reading = threading.Lock()
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def _run(self) -> None:
        _enlarge(self._source)
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        poll.register(self._sink, 0)
        try:
            while self._sink not in dict(poll.poll()):
                with self._reading:
                    self._on_data(data := os.read(self._source, MIB))
                if not data:
                    break
                write_all(self._sink, data)
                if len(data) <= _DOT_BYTES and b"\n" not in data:
                    time.sleep(_GATHER_SECONDS)
        except BrokenPipeError:
            pass
        except OSError as error:
            self.error = error
        with self._reading:
            self._is_open = False
            os.close(self._source)

    def catch_up(self, deadline: float) -> None:
        """Wait until `on_data` has seen all that the command has written, or until the deadline."""
        while time.monotonic() < deadline:
            with self._reading:
                if not (self._is_open and _unread(self._source)):
                    return
            time.sleep(0.001)
