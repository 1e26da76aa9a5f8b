"""The user's terminal while a sandboxed command uses it, through a terminal of the sandbox's own.

The command never holds the user's terminal, so TIOCSTI reaches only its own. The other way to type
is to make the terminal answer a query. So only queries with numeric answers pass, only while we
read the keyboard, and their answers are awaited before the keyboard goes back to the shell.

The command may draw, set the title, ring the bell, notify the user with OSC 9 or 777, and ask what
a full-screen program needs to know, such as the cursor's position; the answers are consumed before
`ctx run` returns. Sequences for the clipboard, images and the window are dropped.
"""

import codecs
import fcntl
import os
import select
import termios
import time
import tty
from contextlib import suppress

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.terminal.command_request import is_in_foreground, terminal_size
from cortexfs.terminal.sequences import InteractiveFilter

TYPE_CHECKING = False  # `ctx run` starts without `typing`.
if TYPE_CHECKING:
    from typing import Any

_STATUS_QUERY, _STATUS_ANSWER = b"\x1b[5n", b"\x1b[0n"
_ANSWER_SECONDS = 2
_OUTPUT_MODES = 1
# A terminal may read these bytes, where they are not UTF-8, as the start of a sequence.
_STRAY_CONTROLS = lazy_pattern("[\udc80-\udc9f]")
# Ctrl-], also as kitty's keyboard protocol sends it, with any lock key on, and as xterm's does.
_DETACH_KEY = lazy_pattern(rb"\x1d|\x1b\[93(?::[0-9]*)*;(?:5|69|133|197)(?::1)?u|\x1b\[27;5;93~")
# Leaves the cursor on a fresh line, with nothing of a program's drawing below it.
BELOW_PROGRAM = "\r\n\x1b[J"


def split_at_detach(keys: bytes) -> tuple[bytes, bool]:
    """Return the keys before the one that detaches, and whether that was among them."""
    before, *after = _DETACH_KEY.split(keys, maxsplit=1)
    return before, bool(after)


def detached_notice(task: str) -> str:
    return f"detached; the program goes on. To come back: ctx task attach {task}"


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _reopened(fd: int) -> int:
    """Return a terminal's descriptor that can both read and write. `< /dev/tty` gives only one."""
    if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDWR:
        with suppress(OSError):
            return os.open(f"/proc/self/fd/{fd}", os.O_RDWR | os.O_NOCTTY)
    return fd


class UserTerminal:
    """The terminal that `ctx run` was started on. It lives for that one command."""

    def __init__(self, fd: int, *, is_shared: bool) -> None:
        """`is_shared` says that other programs of a pipeline may use the terminal too."""
        self.fd = _reopened(fd)
        self._is_shared = is_shared
        self._filter = InteractiveFilter()
        self._decode = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode
        self._saved: list[Any] | None = None
        self._awaited = 0
        self._last_keys = b""

    @property
    def has_keyboard(self) -> bool:
        return self._saved is not None

    def is_foreground(self) -> bool:
        return is_in_foreground(self.fd)

    def has_hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self.fd, select.POLLHUP)
        return bool(poll.poll(0))

    def size(self) -> bytes:
        return terminal_size(self.fd)

    def take_keyboard(self) -> None:
        """Read every key from now on. In the background, this stops us until the user's `fg`."""
        if self._saved is None:
            termios.tcdrain(self.fd)
            self._saved = termios.tcgetattr(self.fd)
            tty.setraw(self.fd, termios.TCSANOW)
            if self._is_shared:
                raw = termios.tcgetattr(self.fd)
                raw[_OUTPUT_MODES] = self._saved[_OUTPUT_MODES]
                termios.tcsetattr(self.fd, termios.TCSANOW, raw)
            self._filter.allows_input = True

    def keys(self) -> bytes:
        """Return what was typed, or b"" if the terminal is gone."""
        try:
            keys = os.read(self.fd, 1 << 16)
        except OSError:
            return b""
        recent = self._last_keys + keys
        self._awaited = max(0, self._awaited - recent.count(_STATUS_ANSWER))
        self._last_keys = recent[1 - len(_STATUS_ANSWER) :]
        return keys

    def show(self, output: bytes) -> None:
        text = self._filter.feed(_STRAY_CONTROLS.sub("", self._decode(output)))
        data = text.encode(errors="surrogateescape")
        self._awaited += data.count(_STATUS_QUERY)
        if self._is_shared or not self.has_keyboard:
            data = data.replace(b"\r\n", b"\n")  # Our own terminal adds the return again.
        write_all(self.fd, data)

    def _discard_answers(self) -> None:
        """Ask one more query. A terminal answers in order, so its answer is the last."""
        write_all(self.fd, _STATUS_QUERY)
        self._awaited += 1
        deadline = time.monotonic() + _ANSWER_SECONDS
        while self._awaited and (left := deadline - time.monotonic()) > 0:
            if not (select.select([self.fd], [], [], left)[0] and self.keys()):
                break
        self._awaited = 0
        termios.tcflush(self.fd, termios.TCIFLUSH)

    def give_back(self) -> str:
        """Undo the command's modes and our own. Returns the sequences that set the former again."""
        saved, self._saved, state = self._saved, None, self._filter.state()
        has_asked, self._filter.has_asked = self._filter.has_asked, False
        self._filter.allows_input = False
        with suppress(OSError, termios.error):  # The terminal may have hung up.
            write_all(self.fd, self._filter.undo().encode())
            if saved and has_asked:
                self._discard_answers()
            if saved:
                termios.tcsetattr(self.fd, termios.TCSADRAIN, saved)
        return state
