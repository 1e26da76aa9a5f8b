"""The client side of `ctx run`: it joins a sandboxed command to our streams, signals and status.

Data goes directly between this process and the command. The runtime gets only a copy of the
output, for `ctx agent watch`.

An interactive program must outlast us. So the runtime keeps its terminal, and we get a socket in
its place. To detach is to leave.

In a pipeline or in the background, others may be reading the keyboard. The command then starts in
the background of its own terminal, and we take the keyboard only once it stops to ask for that.

A missing command gives 127. Input that the command does not read is left for the next reader,
within the first MiB of a pipe or file. In a pipeline, the keyboard is taken only when the command
reads it.
"""

import _socket
import codecs
import fcntl
import json
import os
import select
import signal
import struct
import sys
import termios
import threading
import time
from contextlib import suppress

from cortexfs.abi.errors import INTERRUPTED, CtxError, received_code
from cortexfs.abi.limits import KIB
from cortexfs.host.console import warn
from cortexfs.service.bare_socket import receive_descriptors
from cortexfs.terminal.command_request import OwnStreams, send_frame
from cortexfs.terminal.pasted_images import with_images
from cortexfs.terminal.pipe_pumps import InputPump, OutputPump
from cortexfs.terminal.user_terminal import (
    BELOW_PROGRAM,
    UserTerminal,
    detached_notice,
    split_at_detach,
)

TYPE_CHECKING = False  # `ctx run` starts without `typing`.
if TYPE_CHECKING:
    from typing import Any

_FORWARDED = (
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGTSTP,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
)
_NEEDS_TERMINAL = (signal.SIGTTIN, signal.SIGTTOU)
_INTERRUPT = b"\x03"
_CHUNK = 64 * KIB
# Of a flood, the runtime gets only the last chunk of each such period.
_COPY_SECONDS = 0.05


def _raise_by_default(number: int, pid: int) -> None:
    """Send a signal to a process or group that we are in, and take its default action."""
    handler = signal.SIG_DFL if number == signal.SIGKILL else signal.signal(number, signal.SIG_DFL)
    os.kill(pid, number)
    signal.signal(number, handler)


class CommandClient:
    """Attends the command that `send_request` has asked for. It lives for one `ctx run`."""

    def __init__(self, runtime: _socket.socket, streams: OwnStreams) -> None:
        self._runtime = runtime
        self._kinds, self._is_foreground = streams.kinds, streams.is_foreground
        self._terminal: UserTerminal | None = None
        if streams.terminal is not None:
            self._terminal = UserTerminal(streams.terminal, is_shared=streams.is_shared)
        self._received, self._fds = b"", list[int]()
        self._master: int | None = None
        self._keys = bytearray()
        self._input: InputPump | None = None
        self._outputs: list[OutputPump] = []
        self._woken, self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._copy, self._copy_lock, self._copied_at = bytearray(), threading.Lock(), 0.0
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._is_running = self._was_interrupted = False
        self._forwarded: set[int] = set()
        self._exit: dict[str, Any] | None = None
        self._failure: CtxError | None = None
        self._notices: list[str] = []
        self._task = ""
        """The name under which the program goes on without us, if it can."""
        self._is_detached = False

    def _send(self, **frame: object) -> None:
        send_frame(self._runtime, frame)

    def _keep_copy(self, data: bytes) -> None:
        with self._copy_lock:
            was_empty = not self._copy
            self._copy += data[-_CHUNK:]
            del self._copy[:-_CHUNK]
        if was_empty:  # Only now, or the woken loop could find nothing and sleep again.
            with suppress(BlockingIOError):
                os.write(self._wake, b"\0")

    def _send_copy(self, *, is_last: bool = False) -> None:
        with self._copy_lock:
            data, self._copy, self._copied_at = self._copy, bytearray(), time.monotonic()
        self._send(op="output", text=self._decode(data), is_last=is_last)

    def _begin(self, task: str) -> None:
        """Take the descriptors that came with `began`."""
        self._is_running, self._task = True, task
        if self._terminal:
            self._master = self._fds.pop(0)
            os.set_blocking(self._master, False)
            self._resize()
            if self._is_foreground:
                self._terminal.take_keyboard()
        if self._kinds[0] == "pipe":
            self._input = InputPump(self._fds.pop(0))
        for fd in (fd for fd in (1, 2) if self._kinds[fd] == "pipe"):
            self._outputs.append(OutputPump(self._fds.pop(0), fd, self._keep_copy))

    def _resize(self) -> None:
        if self._terminal and self._master is not None:
            with suppress(OSError):
                size = self._terminal.size()
                if self._task:
                    rows, columns = (min(count, 9999) for count in struct.unpack_from("2H", size))
                    self._send(op="resize", rows=rows or 24, columns=columns or 80)
                else:
                    fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    def _show_output(self, reads: int = 1) -> None:
        """Pass on what the command wrote to its terminal. Each read gives at most a few KiB."""
        with suppress(OSError):
            while reads and self._terminal and self._master is not None:
                if not (data := os.read(self._master, _CHUNK)):
                    self._master = None
                elif not self._task:
                    self._keep_copy(data)
                self._terminal.show(data)
                reads -= 1

    def _stopped(self, number: int) -> None:
        """Give the command the keyboard if it stopped for that, and otherwise stop with it."""
        terminal, state = self._terminal, ""
        self._show_output(reads=64)
        if number not in _NEEDS_TERMINAL or not terminal:
            # While we read every key, the terminal sends no signal to the rest of our job.
            is_by_key = terminal and terminal.has_keyboard and number == signal.SIGTSTP
            state = terminal.give_back() if terminal else ""
            _raise_by_default(signal.SIGTSTP, 0 if is_by_key else os.getpid())
        # After the user's `bg`, the command goes on until it needs the keyboard.
        self._is_foreground &= bool(terminal and terminal.is_foreground())
        self._is_foreground |= number in _NEEDS_TERMINAL
        if terminal and self._is_foreground:
            with suppress(termios.error):  # Nobody is left to bring our job to the foreground.
                terminal.take_keyboard()
                terminal.show(state.encode())
        self._send(op="foreground", is_on=self._is_foreground)
        self._resize()
        self._send(op="signal", number=signal.SIGCONT)

    def _end(self) -> None:
        """Finish with the command's terminal and input. Its pipes are copied until they close."""
        if self._is_running:
            self._is_running = False
            if self._task and self._master is not None:
                os.set_blocking(self._master, True)  # The runtime closes it after the last byte.
            self._show_output(reads=sys.maxsize if self._task else 64)
            deadline = time.monotonic() + 0.2
            for pump in self._outputs:
                pump.catch_up(deadline)
            self._send_copy(is_last=True)
            if self._input:
                self._input.finish()
        if self._terminal:
            self._terminal.give_back()

    def _handle(self, frame: "dict[str, Any]") -> bool:
        """Act on a frame from the runtime. Returns whether it was the last."""
        match frame["type"]:
            case "began":
                self._begin(frame["task"])
            case "detached":
                self._task = frame["task"]
                return True
            case "suspended":
                self._stopped(frame["signal"])
            case "exited":
                self._exit = frame
                self._end()
            case "notice" if frame.get("is_warning"):
                self._notices.append(frame["text"])
            case "spent" if os.isatty(2):
                self._notices.append(frame["text"])
            case "error":
                cause, _, remedy = frame["message"].partition("\n")
                self._failure = CtxError(received_code(frame["code"]), cause, remedy)
                return "run" not in frame
            case "done" if frame["status"] == "cancelled":
                self._failure = CtxError("ECANCELED", "the run was cancelled")
        while self._notices and not (self._is_running or self._exit):
            warn(self._notices.pop(0))
        return bool(frame["type"] == "done")

    def _receive(self) -> bool:
        """Handle what the runtime has sent. Returns whether the run is over."""
        try:
            data, fds = receive_descriptors(self._runtime, _CHUNK, 4)
        except ConnectionError:
            data, fds = b"", []
        if not data:
            raise CtxError("ECONNRESET", "the runtime stopped", "look for the cause: ctx doctor")
        self._fds += fds
        *lines, self._received = (self._received + data).split(b"\n")
        return any(self._handle(json.loads(line)) for line in lines if line)

    def _on_signal(self, number: int) -> None:
        # A shell that has lost its terminal also sends SIGTERM, to the jobs that are stopped.
        is_lost = number == signal.SIGHUP or (self._terminal and self._terminal.has_hung_up())
        if number == signal.SIGWINCH:
            self._resize()
        elif is_lost and self._is_running and self._task:
            self._is_detached = True
        elif self._is_running:
            self._forwarded.add(number)
            self._send(op="signal", number=number)
        elif not self._exit:
            _raise_by_default(number, os.getpid())

    def _take_keys(self, terminal: UserTerminal) -> None:
        if not (keys := terminal.keys()):
            terminal.give_back()
            self._on_signal(signal.SIGHUP)
        elif self._task:
            keys, has_detach_key = split_at_detach(keys)
            self._is_detached |= has_detach_key
            keys = with_images(keys)
        self._keys += keys
        self._was_interrupted |= _INTERRUPT in keys

    def _step(self) -> bool:
        """Wait for something to happen, and handle it. Returns whether the run is over."""
        runtime, terminal = self._runtime.fileno(), self._terminal
        master = [self._master] if self._is_running and self._master is not None else []
        # Keys wait in our terminal for as long as the command does not read its own.
        takes_keys = terminal and terminal.has_keyboard and len(self._keys) < _CHUNK
        sources = [
            runtime,
            self._woken,
            *master,
            *([terminal.fd] if terminal and takes_keys else []),
        ]
        wait = max(0, self._copied_at + _COPY_SECONDS - time.monotonic()) if self._copy else None
        readable, writable, _ = select.select(sources, master if self._keys else [], [], wait)
        if self._woken in readable:
            for number in filter(None, os.read(self._woken, 4096)):
                self._on_signal(number)
        if terminal and terminal.fd in readable:
            self._take_keys(terminal)
        if self._keys and self._master is not None and (writable or self._task):
            with suppress(BlockingIOError, ConnectionError):
                del self._keys[: os.write(self._master, self._keys)]
        if self._is_detached:
            return True
        if master and master[0] in readable:
            self._show_output()
        if wait == 0:
            self._send_copy()
        return runtime in readable and self._receive()

    def run(self) -> int:
        """Return the command's status, or die of its signal."""
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        for number in (*_FORWARDED, signal.SIGWINCH):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda number, frame: None)
        try:
            while not self._step():
                pass
        finally:
            self._is_running &= not self._is_detached
            self._end()
        return self._detach() if self._is_detached else self._finish()

    def _detach(self) -> int:
        with suppress(OSError):  # The terminal may be gone.
            if self._terminal:
                self._terminal.show(BELOW_PROGRAM.encode())
            warn(detached_notice(self._task))
        return 0

    def wait_detached(self) -> int:
        """Wait until a detached command has started, and print the name to attach to."""
        while not self._receive():
            pass
        if not self._task:
            return self._finish()
        print(self._task, flush=True)
        if os.isatty(2):
            warn(f"to see it: ctx task attach {self._task}")
        return 0

    def _finish(self) -> int:
        killed_by = self._exit["signal"] if self._exit else 0
        for number in _FORWARDED:  # Only a stalled reader can keep us now.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        for pump in self._outputs:
            pump.thread.join(1 if killed_by in self._forwarded else None)
        with suppress(OSError):
            for notice in self._notices:
                warn(notice)
        if error := next((pump.error for pump in self._outputs if pump.error), None):
            raise CtxError("EIO", f"cannot write the command's output: {error.strerror}")
        # The run of a command that failed has an error that only repeats the status.
        if self._failure and not (self._exit and (killed_by or self._exit["status"])):
            raise self._failure
        # For a signal that dumps core, only the status is passed on.
        if killed_by in {*_FORWARDED, signal.SIGPIPE, signal.SIGKILL} - {signal.SIGQUIT}:
            # Ctrl-C must also end a script that runs us in a loop.
            is_by_key = killed_by == signal.SIGINT and self._was_interrupted
            _raise_by_default(killed_by, 0 if is_by_key else os.getpid())
        if not self._exit:
            return INTERRUPTED
        return int(128 + killed_by if killed_by else self._exit["status"])
