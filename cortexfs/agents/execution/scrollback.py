"""What a session's terminal shows: its scrollback, which each viewer reads at its own pace.

A viewer first receives about half a million characters, which are kept in memory until the
session's idle time ends. A viewer that falls behind skips ahead.
"""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import trio

from cortexfs.abi import frames
from cortexfs.abi.limits import KIB
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.text import escape, one_line
from cortexfs.terminal.sequences import SequenceFilter, SequenceStripper
from cortexfs.tools.protocol import SHELLS, Origin, Printed, Result

_MAX_CHARACTERS = 512 * KIB
_PIECE = 4 * KIB
_MAX_PROMPT = 16 * KIB
_HEADING_LINES = 20
_BOLD, _DIM, _RED, _PLAIN = "\x1b[1;36m", "\x1b[2m", "\x1b[31m", "\x1b[m"
_ENDINGS = lazy_pattern(
    r"(?:^\[(?:exit status|timed out|interrupted|the s|shell\.).*\]\n?)+\Z", re.M
)


class Broadcast:
    """Wakes all waiters. To miss nothing, take `next` before you look, and wait on it after."""

    def __init__(self) -> None:
        self.next = trio.Event()

    def notify(self) -> None:
        self.next.set()
        self.next = trio.Event()


# One for all terminals of this process, since a viewer of a workspace moves between sessions.
TERMINAL_CHANGED = Broadcast()


def _heading(name: str, given: dict[str, Any] | str) -> str:
    """Return a call's input in the short form that follows the tool's name."""
    if isinstance(given, str):
        return one_line(given)
    if name in SHELLS and isinstance(cmd := given.get("cmd"), str):
        lines = cmd.strip().split("\n")
        more = (
            [f"… {len(lines) - _HEADING_LINES} more lines"] if len(lines) > _HEADING_LINES else []
        )
        return escape("\n".join(lines[:_HEADING_LINES] + more))
    if len(given) == 1 and isinstance(only := next(iter(given.values())), str):
        return one_line(only)
    return one_line(" ".join(f"{k}={one_line(frames.dumps(v), 80)}" for k, v in given.items()), 400)


class Scrollback:
    """The recent output of one session's terminal. Its `SessionSandbox` owns it.

    It merges tsh's prompt, the tools' output and our own headings into one stream. The prompt is
    erased during a call and drawn again after it. Writing never waits for a viewer.
    """

    def __init__(self) -> None:
        self._pieces: deque[str] = deque()
        self._start = self._end = 0
        self._tools, self._tsh = SequenceFilter(), SequenceFilter()
        self._dropped = SequenceFilter()
        self._calls = 0
        self._prompt = ""
        """The part of its last line that tsh has written."""
        self._prompt_shown = False
        self._at_margin = True

    @property
    def end(self) -> int:
        return self._end

    def read(self, position: int) -> tuple[str, int]:
        """Return the text after `position`, and the new position. A slow viewer skips ahead."""
        wanted, size = self._end - max(position, self._start), 0
        pieces = []
        for piece in reversed(self._pieces):
            if size >= wanted:
                break
            pieces.append(piece)
            size += len(piece)
        text = "".join(reversed(pieces))[size - wanted :]
        if position < self._start:
            text = f"{_DIM}[…]{_PLAIN}\r\n{self._dropped.state()}{text}"
        return text, self._end

    def _write(self, text: str) -> None:
        if not text:
            return
        if self._pieces and len(self._pieces[-1]) + len(text) < _PIECE:
            self._pieces[-1] += text
        else:
            self._pieces.append(text)
        self._end += len(text)
        while self._end - self._start - len(self._pieces[0]) >= _MAX_CHARACTERS:
            self._start += len(self._pieces[0])
            self._dropped.feed(self._pieces.popleft())
        if visible := SequenceStripper().feed(text[-256:]):
            self._at_margin = visible.rstrip("\r").endswith("\n") or (
                self._at_margin and not visible.strip("\r")
            )
        TERMINAL_CHANGED.notify()

    def _hide_prompt(self) -> None:
        if self._prompt_shown and self._prompt:
            self._write("\r\x1b[K")
            self._at_margin = True
        self._prompt_shown = False

    def _show_prompt(self) -> None:
        if not self._prompt_shown:
            self._write(("\r\n" if not self._at_margin else "") + self._prompt)
            self._prompt_shown = True

    def _line(self, text: str, style: str = "") -> None:
        self._hide_prompt()
        text = text.removesuffix("\n").replace("\n", "\r\n")
        self._write(
            ("\r\n" if not self._at_margin else "") + f"{style}{text}{_PLAIN if style else ''}\r\n"
        )

    def printed(self, frame: Printed) -> None:
        if frame.source == "tsh":
            text = self._tsh.feed(frame.text)
            self._show_prompt()
            self._write(text)
            self._prompt = (self._prompt + text).rpartition("\n")[2][-_MAX_PROMPT:]
        else:
            self._hide_prompt()
            text = self._tools.feed(frame.text)
            self._write(text.replace("\n", "\r\n") if frame.source == "worker" else text)
            if not self._calls and self._at_margin:
                self._show_prompt()

    def note(self, text: str) -> None:
        self._line(f"[{escape(text)}]", _DIM)
        if not self._calls:
            self._show_prompt()

    def ended(self, why: str) -> None:
        """Note that the sandbox has ended, and reset the modes that its programs left on."""
        self._hide_prompt()
        self._write(self._tools.undo() + self._tsh.undo())
        self._prompt = ""
        self.note(why)

    @contextmanager
    def call(self, name: str, given: dict[str, Any] | str, origin: Origin) -> Iterator[None]:
        """Frame a call's output. The user's own call needs no heading, as it was just typed."""
        if origin != "user":
            mark = "▸" if origin == "model" else "  ▹"
            self._line(f"{_BOLD}{mark} {one_line(name, 80)}{_PLAIN} {_heading(name, given)}")
        self._calls += 1
        try:
            yield
        except BaseException:
            self._reset_modes()
            self._line("[cancelled]", _RED)
            raise
        finally:
            self._calls -= 1
            if not self._calls:
                self._show_prompt()

    def _reset_modes(self) -> None:
        """Undo the modes that a program left on, unless another call may still be using them."""
        if self._calls == 1:
            self._write(self._tools.undo())

    def result(self, name: str, result: Result) -> None:
        self._reset_modes()
        text = result.content
        if name in SHELLS:
            # Its output was shown as it came.
            ending = _ENDINGS.search(text[-2000:])
            text = ending[0] if ending else (text if result.error else "")
        if text:
            self._line(escape(text), _RED if result.error else "")
