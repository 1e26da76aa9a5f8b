"""Showing an agent's terminal on the user's own, which is restored however the command ends."""

import codecs
import os
import re
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.events import Error
from cortexfs.abi.text import escape_json, one_line
from cortexfs.client.socket import SocketClient
from cortexfs.host.console import warn
from cortexfs.terminal.pasted_images import with_images
from cortexfs.terminal.sequences import SequenceFilter, SequenceStripper
from cortexfs.terminal.terminal_frames import Closed, Input, Resize, TerminalOutput, Viewing
from cortexfs.terminal.user_terminal import BELOW_PROGRAM, UserTerminal, split_at_detach

DETACHED, LOST = "detached", "lost"

_STYLE = re.compile(r"\x1b\[[0-9;:]*m")


def size() -> tuple[int, int]:
    with suppress(OSError):
        columns, rows = os.get_terminal_size(0)
        return min(rows, 9999) or 24, min(columns, 9999) or 80
    return 24, 80


def _exit_on_signal(number: int, frame: FrameType | None) -> None:
    sys.exit(128 + number)


class Viewer:
    """The client side of `ctx agent watch` and `attach`. It lives for one command."""

    def __init__(self, agent: str, *, typing: bool, as_json: bool = False) -> None:
        self._agent = agent
        self._typing = typing
        self._as_json = as_json
        self._on_terminal = os.isatty(1)
        self._keys = os.isatty(0) and (typing or (self._on_terminal and _in_foreground()))
        self._filter = (
            SequenceFilter(input_modes=typing) if self._on_terminal else SequenceStripper()
        )
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._at_margin = True
        self._signals = -1
        self._program: UserTerminal | None = None
        """Our terminal, while an interactive program has it."""
        self.program_session = ""
        """The session whose interactive program we are attached to, if any."""
        self.status = 0
        """After EXITED, the status to exit with."""
        self._notices: list[str] = []

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Take over the user's terminal, and restore it afterwards."""
        with ExitStack() as restore:
            self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
            signal.signal(signal.SIGWINCH, lambda number, frame: None)
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
                signal.signal(number, _exit_on_signal)
            if self._keys:
                modes = termios.tcgetattr(0)
                restore.callback(self._restore, modes)
                # Keys typed before we were ready are meant for the terminal too.
                (tty.setraw if self._typing else tty.setcbreak)(0, termios.TCSANOW)
                if not self._typing:
                    quiet = termios.tcgetattr(0)
                    quiet[-1][termios.VSUSP] = b"\0"
                    termios.tcsetattr(0, termios.TCSANOW, quiet)
            restore.callback(self._reset_modes)
            yield
        for notice in self._notices:
            warn(notice)

    def _restore(self, modes: list[int | list[bytes | int]]) -> None:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, modes)

    def _write(self, text: str) -> None:
        data = memoryview((text if self._on_terminal else text.replace("\r", "")).encode())
        while data:
            try:
                data = data[os.write(1, data) :]
            except BlockingIOError:
                select.select([], [1], [])

    def _reset_modes(self) -> None:
        if program := self._program:
            self._program = None
            program.give_back()
        with suppress(OSError):
            self._write(self._filter.undo() + ("\r\n" if not self._at_margin else ""))
        self._at_margin = True

    def note(self, text: str) -> None:
        self._reset_modes()
        if self._on_terminal and not self._as_json:
            self._write(f"\x1b[2m[{text}]\x1b[m\r\n")

    def _read_keys(self, client: SocketClient | None) -> bool:
        """Forward what was typed. Returns False once the user has left."""
        try:
            data = self._program.keys() if self._program else os.read(0, 1 << 16)
        except OSError:
            return False
        keys, detach = split_at_detach(data)
        if client and self._typing:
            text = self._decode(with_images(keys) if self._program else keys)
            for at in range(0, len(text), 1 << 16):
                client.send(Input(text[at : at + (1 << 16)]))
        return bool(data) and not detach and (self._typing or data != b"q")

    def pause(self, seconds: float) -> bool:
        """Wait. Returns False if the user left meanwhile."""
        ready = select.select([0] if self._keys else [], [], [], seconds)[0]
        return not ready or self._read_keys(None)

    def follow(self, client: SocketClient) -> str:
        """Show the terminal, and return why that ended: DETACHED, LOST, or the runtime's reason."""
        sources = [client.socket.fileno(), self._signals, *([0] if self._keys else [])]
        while True:
            ready = select.select(sources, [], [], 0 if client.has_frame() else None)[0]
            if self._signals in ready and os.read(self._signals, 4096) and self._typing:
                client.send(Resize(*size()))
            if 0 in ready and not self._read_keys(client):
                return DETACHED
            if sources[0] in ready or client.has_frame():
                if (frame := client.frame()) is None:
                    return LOST
                if frame["type"] == "error":
                    raise msgspec.convert(frame, Error).exception()
                answer = msgspec.convert(frame, TerminalOutput | Viewing | Closed)
                if isinstance(answer, Closed):
                    self.status, self._notices = answer.status or 0, answer.notices
                    return answer.reason
                self._show(answer)

    def _make_way(self, session: str) -> None:
        """Scroll what is on the screen away, since the drawing of a program's screen erases it."""
        if self._on_terminal:
            self._write("\n" * (size()[0] - 1))
        if self._typing:
            self.program_session, self._program = session, UserTerminal(1, is_shared=False)
            self._program.take_keyboard()

    def leave_program(self) -> None:
        """Give the terminal back in the middle of a program's drawing."""
        self._reset_modes()
        with suppress(OSError):
            self._write(BELOW_PROGRAM)

    def _show(self, answer: TerminalOutput | Viewing) -> None:
        if self._as_json:
            self._write(escape_json(frames.dumps(answer)) + "\n")
        elif isinstance(answer, Viewing):
            how = "attached to" if self._typing else "watching"
            leave = "Ctrl-] detaches" if self._typing else "q leaves"
            where = f", on {one_line(answer.workspace)}" if answer.workspace else ""
            self.note(f"{how} {self._agent}, session {answer.session}{where}; {leave}")
            if answer.program:
                self._make_way(answer.session)
        elif self._program:
            self._program.show(answer.text.encode())
        elif text := self._filter.feed(answer.text):
            self._write(_STYLE.sub("", text) if os.environ.get("NO_COLOR") else text)
            self._at_margin = text.endswith("\n")


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
