"""The terminal of an interactive program of `ctx run`, which outlasts whoever looks at it.

The rules:

1. The runtime alone reads and writes the PTY's master. So a viewer may vanish at any moment, and
   no output is lost to the screen model.
2. The viewer who last joined, typed or resized is in control. The PTY has that viewer's size, and
   only that viewer is sent the program's queries. With nobody in control, the model answers them.
3. A viewer who joins late or falls behind is sent a drawing of the screen, and goes on from there.
4. Only the `ctx run` that started the program can slow it down, as a terminal would, and only for
   as long as it takes some output. A connection that hangs does not stop the program.

Ctrl-Z suspends the program only in the `ctx run` that started it, and attaching continues it. A
drawing has up to 1,000 earlier lines, but no titles, links or shapes of underlines. After a flood
it is made from the last 96 KiB, and the program is asked to redraw.
"""

import codecs
import fcntl
import os
import signal
import struct
import termios
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import trio

from cortexfs.abi.limits import KIB, MIB
from cortexfs.terminal.lazy_screen import LazyScreen, Size
from cortexfs.terminal.pasted_images import ImageReceiver
from cortexfs.terminal.sequences import QUERY, split_unfinished
from cortexfs.terminal.styles import ScreenContents

_BATCH = 64 * KIB
_MAX_BEHIND, _MAX_CALLER_BEHIND = 256 * KIB, 4 * MIB
_STALLED_SECONDS = 5
_MAX_KEYS = 4 * MIB
# Every filter turns this into the undoing of its modes, and a cleared screen.
_RESET = "\x1bc"


class TerminalView:
    """One viewer's place in a program's output. One with no size only watches."""

    def __init__(self, size: Size | None, *, is_caller: bool = False) -> None:
        self.size = size
        self.is_caller = is_caller
        self.needs_drawing = self.needs_history = not is_caller
        self.is_misfit = False
        """Whether it was sent output for another size than its own."""
        self.unread: deque[str] = deque()
        self.images = ImageReceiver()
        self.behind = 0
        self.read_at = trio.current_time()

    def add(self, text: str) -> None:
        if not self.behind:
            self.read_at = trio.current_time()
        self.unread.append(text)
        self.behind += len(text)
        if self.behind > (_MAX_CALLER_BEHIND if self.is_caller else _MAX_BEHIND):
            self.take()
            self.needs_drawing = True

    def take(self) -> str:
        text = "".join(self.unread)
        self.unread.clear()
        self.behind, self.read_at = 0, trio.current_time()
        return text


class ProgramTerminal:
    """A program's PTY, screen and viewers. It is made with the run, before the program starts."""

    def __init__(self, size: Size, on_watched_change: Callable[[], None]) -> None:
        self.has_ended = False
        self.changed = trio.Event()
        """Set, and replaced, when a viewer may have something new to read."""
        self.last_output = ""
        self.last_typist: TerminalView | None = None
        self.on_attendance: Callable[[bool], None] = lambda is_attended: None
        """It is told whether anyone is attached, whenever that may have changed."""
        self.save_image: Callable[[str, bytes], str] = lambda path, image: ""
        self.on_output: Callable[[], None] = lambda: None
        self._on_watched_change = on_watched_change
        self._screen = LazyScreen(size, lambda answers: self._send_keys(answers.encode()))
        self._master: int | None = None
        self._views: list[TerminalView] = []
        """The one in control is the last that has a size."""
        self._decode = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode
        self._unfinished = ""
        self._keys = bytearray()
        self._has_keys, self._was_read = trio.Event(), trio.Event()

    def _notify(self) -> None:
        self.changed.set()
        self.changed = trio.Event()
        if any(view.size is None for view in self._views):
            self._on_watched_change()

    def _in_control(self) -> TerminalView | None:
        return next((view for view in reversed(self._views) if view.size), None)

    @asynccontextmanager
    async def running(self, master: int) -> AsyncIterator[trio.Nursery]:
        """Serve the PTY for the time of this context, and then close it."""
        os.set_blocking(master, False)
        self._master = master
        try:
            self._set_size()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._read_output, master)
                nursery.start_soon(self._write_keys, master)
                nursery.start_soon(self._screen.keep_up)
                yield nursery
                nursery.cancel_scope.cancel()
        finally:
            self.drain()
            self._publish(self._unfinished + self._decode(b"", True))
            self._master = None
            os.close(master)
            self.end()

    def end(self) -> None:
        self.has_ended = True
        self._notify()

    def _publish(self, text: str) -> None:
        if not text:
            return
        self.on_output()
        in_control, has_query = self._in_control(), bool(QUERY.search(text))
        self._screen.add(text, needs_answers=has_query and not in_control)
        self.last_output = (self.last_output + text)[-_BATCH:]
        for view in self._views:
            view.add(QUERY.sub("", text) if has_query and view is not in_control else text)
        self._notify()

    def show(self, output: bytes) -> None:
        """Take output as if the program had written it to its terminal."""
        text, self._unfinished = split_unfinished(self._unfinished + self._decode(output))
        self._publish(text)

    def _read_batch(self) -> bool:
        """Pass on what the program has written, up to a batch. Returns whether there was any."""
        data = bytearray()
        with suppress(OSError):
            while self._master is not None and len(data) < _BATCH:
                if not (piece := os.read(self._master, _BATCH)):
                    break
                data += piece
        self.show(bytes(data))
        return bool(data)

    def drain(self) -> None:
        """Pass on all that was written before now. A PTY holds less than two batches."""
        if self._read_batch():
            self._read_batch()

    async def wait_for_caller(self, allowed: int = 0) -> None:
        """Wait until the caller has no more than `allowed` to read, or has stopped reading."""
        while behind := [v for v in self._views if v.is_caller and v.behind > allowed]:
            if (deadline := behind[0].read_at + _STALLED_SECONDS) <= trio.current_time():
                return
            with trio.move_on_at(deadline):
                await self._was_read.wait()

    async def _read_output(self, master: int) -> None:
        while True:
            await self.wait_for_caller(_BATCH)
            await trio.lowlevel.wait_readable(master)
            if not self._read_batch():
                await trio.sleep(0.01)  # A PTY whose sandbox has gone is always readable.

    def _try_keys(self) -> None:
        with suppress(OSError):
            if self._master is not None:
                del self._keys[: os.write(self._master, self._keys[:_BATCH])]

    def _send_keys(self, keys: bytes) -> None:
        self._keys += keys[: _MAX_KEYS - len(self._keys)]
        self._try_keys()
        if self._keys:
            self._has_keys.set()

    async def _write_keys(self, master: int) -> None:
        while True:
            await self._has_keys.wait()
            while self._keys:
                await trio.lowlevel.wait_writable(master)
                self._try_keys()
            self._has_keys = trio.Event()

    async def wait_for_room(self) -> None:
        """Wait until more keys can be typed without any being dropped."""
        while len(self._keys) > _MAX_KEYS // 2:
            await trio.sleep(0.01)

    def _set_size(self) -> None:
        if self._master is not None:
            size = struct.pack("4H", *self._screen.size, 0, 0)
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    def _fit(self) -> None:
        """Give the PTY the size of the viewer in control."""
        if not (view := self._in_control()) or not view.size:
            return
        if view.size != self._screen.size:
            self.drain()
            self._screen.size = view.size
            self._set_size()
        if view.is_misfit:
            view.is_misfit, view.needs_drawing = False, True
            self._notify()
        for other in self._views:
            other.is_misfit |= other.size != view.size

    def _give_control(self, view: TerminalView) -> None:
        self._views.remove(view)
        self._views.append(view)
        self._fit()

    def join(self, view: TerminalView) -> None:
        self._views.append(view)
        self._fit()
        self.on_attendance(bool(self._in_control()))
        if view.size and self._screen.has_gaps and self._master is not None:
            self._screen.has_gaps = False
            with suppress(OSError):  # This makes a full-screen program draw everything again.
                if (group := os.tcgetpgrp(self._master)) > 0:
                    os.killpg(group, signal.SIGWINCH)

    def leave(self, view: TerminalView) -> None:
        self._views.remove(view)
        self._fit()
        self._note_read()
        if not self.has_ended:  # Whoever saw the end needs no call about it.
            self.on_attendance(bool(self._in_control()))

    def type(self, view: TerminalView, keys: bytes) -> None:
        self._give_control(view)
        self.last_typist = view
        self._send_keys(view.images.keys(keys, self.save_image))

    def resize(self, view: TerminalView, size: Size) -> None:
        if size != view.size:
            view.size = size
            self._give_control(view)

    def _note_read(self) -> None:
        self._was_read.set()
        self._was_read = trio.Event()

    async def read(self, view: TerminalView) -> str:
        """Return what a viewer has not seen yet. Bytes that are not UTF-8 are surrogates."""
        if not view.needs_drawing:
            self._note_read()
            return view.take()
        modes = queries = ""

        def skip_to_now() -> None:
            nonlocal modes, queries
            modes, queries = self._screen.modes(), "".join(QUERY.findall(view.take()))
            view.needs_drawing = False
            self._note_read()

        model = await self._screen.model(skip_to_now)
        with_history, view.needs_history = view.needs_history, False
        return _RESET + model.drawing(modes, with_history=with_history) + queries

    def has_more(self, view: TerminalView) -> bool:
        return view.needs_drawing or bool(view.behind)

    async def follow(self, view: TerminalView, send: Callable[[str], Awaitable[None]]) -> None:
        """Send a viewer its output until the program has ended."""
        while self.has_more(view) or not self.has_ended:
            if self.has_more(view):
                await send(await self.read(view))
            else:
                await self.changed.wait()

    async def contents(self) -> ScreenContents:
        return (await self._screen.model()).contents()
