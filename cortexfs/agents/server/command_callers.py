"""The runtime's side of one `ctx run`: it joins the command to the client's connection."""

import os
import signal
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress

import trio

from cortexfs.abi.events import Done, Error, Event, Notice
from cortexfs.abi.limits import KIB, MIB
from cortexfs.abi.requests import Op, parse_request
from cortexfs.agents.execution.command_sandbox import CommandProcess, CommandReport
from cortexfs.agents.programs.program_run import OutputSink
from cortexfs.agents.server.interactive_runs import InteractiveProgram, spending_line
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.terminal.command_host import TO_BACKGROUND, TO_FOREGROUND
from cortexfs.terminal.program_terminal import TerminalView
from cortexfs.terminal.sequences import without_stray_bytes
from cortexfs.terminal.terminal_frames import (
    Began,
    CommandOutput,
    CommandSignal,
    CommandSuspended,
    Detached,
    Exited,
    Resize,
    Spent,
    ToForeground,
)

_SHAPES: dict[str, type[Op]] = {
    "signal": CommandSignal,
    "foreground": ToForeground,
    "output": CommandOutput,
    "resize": Resize,
}
_LAST_OUTPUT_SECONDS = 1
# What is on its way to a slow terminal must still be shown after a Ctrl-C, so keep it short.
_RELAY_BYTES = 32 * KIB


class ConnectedCaller:
    """One `ctx run` whose command ends with it. It lives as long as its connection."""

    def __init__(self, stream: JsonLineStream) -> None:
        self.goes_on = False
        """Whether the command outlasts the connection."""
        self._stream = stream
        self._sending = trio.StrictFIFOLock()
        self._process: CommandProcess | None = None
        self._show: OutputSink = lambda text: None
        self._has_all_output = trio.Event()
        self._events: list[Event] = []

    async def send(self, *values: object) -> None:
        """Send frames, unless the client has left. `serve` notices that, and returns."""
        with suppress(*DISCONNECTED):
            async with self._sending:
                await self._stream.send_all(values)

    async def _hand_over(self, fds: list[int], began: Began) -> None:
        assert isinstance(self._stream.transport, trio.SocketStream)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))]
        with suppress(OSError, *DISCONNECTED):
            async with self._sending:
                await self._stream.transport.socket.sendmsg([b"\n"], rights)
        await self.send(began)

    async def _report_exit(self, report: CommandReport) -> None:
        await self.send(Exited(report.status, report.signal))
        with trio.move_on_after(_LAST_OUTPUT_SECONDS):
            await self._has_all_output.wait()

    async def attend(self, process: CommandProcess, show: OutputSink) -> CommandReport:
        self._process, self._show = process, show
        try:
            await self._hand_over(process.fds, Began())
            while process.fds:
                os.close(process.fds.pop())
            while (report := await process.next_report()).is_stopped:
                await self.send(CommandSuspended(report.signal))
            await self._report_exit(report)
        finally:
            self._process, self._show = None, lambda text: None
        return report

    async def _take(self, request: Op) -> None:
        if isinstance(request, CommandOutput):
            self._show(request.text)
            if request.is_last:
                self._has_all_output.set()
        elif self._process and isinstance(request, CommandSignal):
            await self._process.signal(request.number)
        elif self._process and isinstance(request, ToForeground):
            await self._process.signal(TO_FOREGROUND if request.is_on else TO_BACKGROUND)

    async def serve(self) -> None:
        """Take the client's requests until it leaves."""
        while line := await self._stream.line():
            await self._take(parse_request(line, _SHAPES))

    async def report(self, events: Sequence[Event]) -> None:
        """Send the events that the client shows, and before the last, what the run has spent."""
        self._events += events
        shown: list[object] = []
        for event in events:
            if isinstance(event, Done) and (spent := spending_line(self._events)):
                shown.append(Spent(spent))
            if isinstance(event, Notice | Error | Done):
                shown.append(event)
        if shown:  # At once, since a notice that comes after `began` waits for the command's end.
            await self.send(*shown)


class InteractiveCaller(ConnectedCaller):
    """One `ctx run` of an interactive program. It is the first viewer of the program's terminal.

    In place of the PTY it gets a socket, which carries the same bytes.
    """

    def __init__(
        self, stream: JsonLineStream, program: InteractiveProgram, view: TerminalView | None
    ) -> None:
        """A caller with no view starts the program detached."""
        super().__init__(stream)
        self._program, self._terminal, self._view = program, program.terminal, view
        self._relay: trio.SocketStream | None = None
        self._has_relay, self._has_left = trio.Event(), trio.Event()

    async def let_go(self) -> None:
        """Tell a caller that wants no terminal that it may leave."""
        self.goes_on = True
        await self.send(Detached(self._program.task))

    async def _connect(self, view: TerminalView, pipes: list[int]) -> None:
        ours, theirs = trio.socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _RELAY_BYTES)
        self._relay, self.goes_on = trio.SocketStream(ours), True
        self._terminal.join(view)
        self._has_relay.set()
        with theirs:
            await self._hand_over([theirs.fileno(), *pipes], Began(self._program.task))

    async def _adopt_pipe(self, pipe: int) -> None:
        """Show redirected errors on the terminal, once the caller no longer copies them."""
        await self._has_left.wait()
        while True:
            await trio.lowlevel.wait_readable(pipe)
            if not (data := os.read(pipe, _RELAY_BYTES)):
                return
            self._terminal.show(data.replace(b"\n", b"\r\n"))

    async def _stopped(self, number: int) -> None:
        """Only the caller has a shell that could continue it, so nobody else can stop it."""
        self._program.is_stopped = True
        is_by_other = number == signal.SIGTSTP and self._terminal.last_typist not in (
            None,
            self._view,
        )
        if not self._view or self._has_left.is_set() or is_by_other:
            await self._program.resume()
        else:
            self._terminal.drain()
            await self._terminal.wait_for_caller()
            await self.send(CommandSuspended(number))

    async def attend(self, process: CommandProcess, show: OutputSink) -> CommandReport:
        self._process = self._program.process = process
        self._show = show
        try:
            async with self._terminal.running(process.fds.pop(0)) as nursery:
                for pipe in process.fds:
                    nursery.start_soon(self._adopt_pipe, pipe)
                if self._view and not self._has_left.is_set():
                    await self._connect(self._view, process.fds)
                elif process.has_started:
                    await self.let_go()
                while (report := await process.next_report()).is_stopped:
                    await self._stopped(report.signal)
        finally:
            show(last_output := without_stray_bytes(self._terminal.last_output))
            self._process = None
            self._program.note_end()
        if not process.has_started:
            await self.send(Notice(last_output.strip(), is_warning=True))
        if not self._view:
            self._has_all_output.set()
        await self._report_exit(report)
        self._show = lambda text: None
        return report

    async def _take(self, request: Op) -> None:
        if isinstance(request, Resize) and self._view and self._relay:
            self._terminal.resize(self._view, (request.rows, request.columns))
        elif isinstance(request, CommandSignal):
            self._terminal.last_typist = self._view
            self._program.is_stopped &= request.number != signal.SIGCONT
        await super()._take(request)

    async def _take_keys(self, relay: trio.SocketStream, view: TerminalView) -> None:
        with suppress(*DISCONNECTED):
            async for keys in relay:
                self._terminal.type(view, bytes(keys))
                await self._terminal.wait_for_room()

    async def _relay_terminal(self, view: TerminalView, nursery: trio.Nursery) -> None:
        async def send(text: str) -> None:
            data = text.encode(errors="surrogateescape")
            for at in range(0, len(data), _RELAY_BYTES):
                await relay.send_all(data[at : at + _RELAY_BYTES])
                view.read_at = trio.current_time()

        await self._has_relay.wait()
        assert self._relay
        relay = self._relay
        nursery.start_soon(self._take_keys, relay, view)
        with suppress(*DISCONNECTED):
            await self._terminal.follow(view, send)
            await relay.send_eof()

    async def serve(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                if self._view:
                    nursery.start_soon(self._relay_terminal, self._view, nursery)
                await super().serve()
                nursery.cancel_scope.cancel()
        finally:
            self._has_left.set()
            self._has_all_output.set()
            if self._relay and self._view:
                with suppress(OSError):  # What was typed just before the key that detaches.
                    if keys := os.read(self._relay.socket.fileno(), MIB):
                        self._terminal.type(self._view, keys)
                self._terminal.leave(self._view)
                self._relay.socket.close()
                with trio.CancelScope(shield=True):
                    await self._program.resume()
