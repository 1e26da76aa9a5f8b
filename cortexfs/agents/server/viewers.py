"""Serving the clients that watch a terminal or are attached to it. Each has its own connection."""

import select
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import trio

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Error, Pong
from cortexfs.abi.limits import KIB
from cortexfs.abi.names import check_name
from cortexfs.abi.paths import within
from cortexfs.abi.requests import Op, Ping, parse_request
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.conversation import Conversation
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.execution.scrollback import TERMINAL_CHANGED
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.agents.runs.run import Run
from cortexfs.agents.server.interactive_runs import InteractiveProgram, ending_of, program_of
from cortexfs.copies import summary
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.terminal import terminal_frames
from cortexfs.terminal.lazy_screen import LazyScreen, Size
from cortexfs.terminal.program_terminal import ProgramTerminal, TerminalView
from cortexfs.terminal.sequences import InteractiveFilter, SequenceFilter, without_stray_bytes
from cortexfs.terminal.terminal_frames import (
    Attach,
    Closed,
    Input,
    ReadScreen,
    Resize,
    ScreenReply,
    TerminalOutput,
    Viewing,
    Watch,
)

_SHAPES: dict[str, type[Op]] = {"input": Input, "resize": Resize, "ping": Ping}
_MAX_FRAME = 64 * KIB
_POLL_SECONDS = 0.2


class SessionTerminal(NamedTuple):
    """A conversation with an agent, and the sandbox whose terminal it shows."""

    conversation: Conversation
    sandbox: SessionSandbox

    @property
    def is_live(self) -> bool:
        return bool(self.conversation.runs) or self.sandbox.held or self.sandbox.running


def agent_of(runtime: Runtime) -> AgentDefinition:
    if runtime.target.agent is None:
        raise invalid("a model has no terminal", "use an agent's socket")
    return runtime.target.agent


def matching(runtime: Runtime, op: terminal_frames.TerminalOp) -> list[SessionTerminal]:
    """Return the terminals that `op` could mean, newest last. This does not count as using them."""
    found = []
    for key, conversation, sandbox in runtime.sandboxes():
        workspace = sandbox.environment.workspace
        near = not (op.directory and workspace) or within(op.directory, workspace)
        named = (key.name, key.space) == (op.session, op.space)
        # A program can be attached to while its copy is still being made.
        is_used = sandbox.last_used or (named and program_of(conversation))
        if is_used and (named if op.session else near):
            found.append(SessionTerminal(conversation, sandbox))
    return sorted(found, key=lambda terminal: terminal.sandbox.last_used)


async def _send_text(stream: JsonLineStream, text: str) -> None:
    if text:
        await stream.send_all(
            TerminalOutput(text[at : at + _MAX_FRAME]) for at in range(0, len(text), _MAX_FRAME)
        )


async def _send_output(stream: JsonLineStream, sandbox: SessionSandbox, position: int) -> int:
    text, position = sandbox.scrollback.read(position)
    await _send_text(stream, text)
    return position


def _hung_up(stream: JsonLineStream) -> bool:
    """Whether the peer has closed the socket fully. A half-close, as by `socat`, does not count."""
    assert isinstance(stream.transport, trio.SocketStream)
    poll = select.poll()
    poll.register(stream.transport.socket, select.POLLHUP)
    return bool(poll.poll(0))


async def _serve(
    stream: JsonLineStream,
    show: Callable[[], Awaitable[None]],
    take: Callable[[Input | Resize], Awaitable[None]],
    over: Callable[[], bool],
) -> None:
    """Show the terminal and take requests, until the viewer leaves or there is no more to show."""

    async def listen() -> None:
        while True:
            try:
                if not (line := await stream.line()):
                    break
                request = parse_request(line, _SHAPES)
                if isinstance(request, Input | Resize):
                    await take(request)
                else:
                    await stream.send(Pong())
            except CtxError as error:
                await stream.send(Error.of(error))
        while not _hung_up(stream):
            await trio.sleep(_POLL_SECONDS)
        nursery.cancel_scope.cancel()

    async def end_when_over() -> None:
        """End soon after the terminal does, even if the viewer has stopped reading."""
        while not over():
            await trio.sleep(_POLL_SECONDS)
        nursery.cancel_scope.relative_deadline = 1

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listen)
            nursery.start_soon(end_when_over)
            await show()
            nursery.cancel_scope.cancel()
    except* DISCONNECTED:
        pass
    await stream.aclose()


class _ProgramFeed:
    """Sends one viewer the screen of an interactive program, for the time of its `with` block."""

    def __init__(
        self, stream: JsonLineStream, terminal: ProgramTerminal, size: Size | None
    ) -> None:
        """A viewer with no size only watches."""
        self.terminal = terminal
        self.view = TerminalView(size)
        self._stream = stream
        self._filter = SequenceFilter(input_modes=False)
        if size:
            self._filter = InteractiveFilter()
            self._filter.allows_input = True

    def __enter__(self) -> Self:
        self.terminal.join(self.view)
        return self

    def __exit__(self, *exception: object) -> None:
        self.terminal.leave(self.view)

    async def send(self, output: str) -> None:
        await _send_text(self._stream, self._filter.feed(without_stray_bytes(output)))

    async def reset_modes(self) -> None:
        await _send_text(self._stream, self._filter.undo())


async def _send_viewing(
    stream: JsonLineStream, terminal: SessionTerminal, *, program: bool = False
) -> None:
    workspace = terminal.sandbox.environment.workspace
    await stream.send(Viewing(terminal.conversation.session.name, workspace, program))


async def _watch_program(
    stream: JsonLineStream, terminal: ProgramTerminal, is_newest: Callable[[], bool]
) -> None:
    with _ProgramFeed(stream, terminal, None) as feed:
        while is_newest() and (terminal.has_more(feed.view) or not terminal.has_ended):
            if terminal.has_more(feed.view):
                await feed.send(await terminal.read(feed.view))
            else:
                await TERMINAL_CHANGED.next.wait()
        await feed.reset_modes()


async def watch(runtime: Runtime, stream: JsonLineStream, op: Watch) -> None:
    """Show a session's terminal or, with no session named, always the latest one's."""
    agent_of(runtime)
    if op.session:
        check_name(op.session, "session")
    positions: WeakKeyDictionary[SessionSandbox, int] = WeakKeyDictionary()

    def asleep() -> bool:
        return runtime.idle_timer.has_run_out

    async def refuse(request: Input | Resize) -> None:
        raise CtxError("EACCES", "watch is read-only", "to type, use attach")

    async def send_news(shown: SessionTerminal) -> None:
        sandbox = shown.sandbox

        def is_newest() -> bool:
            return matching(runtime, op)[-1:] == [shown]

        if (found := program_of(shown.conversation)) and is_newest():
            await _send_viewing(stream, shown, program=True)
            await _watch_program(stream, found[1].terminal, is_newest)
            # The scrollback gets a copy of the program's last output, which this viewer has seen.
            positions[sandbox] = found[1].scrollback_end or positions.get(sandbox, 0)
        else:
            positions[sandbox] = await _send_output(stream, sandbox, positions.get(sandbox, 0))

    async def show() -> None:
        shown: SessionTerminal | None = None
        stops = 0
        while True:
            changed, leaving = TERMINAL_CHANGED.next, asleep()
            if shown:
                await send_news(shown)
                if op.session and shown.sandbox.stops != stops:
                    return await stream.send(Closed(terminal_frames.STOPPED))
            for newest in matching(runtime, op)[-1:]:
                if not shown or newest.sandbox.last_used > shown.sandbox.last_used:
                    shown, stops = newest, newest.sandbox.stops
                    if not program_of(shown.conversation):
                        await _send_viewing(stream, shown)
                    await send_news(shown)
            if leaving:
                return await stream.send(Closed(terminal_frames.ASLEEP))
            with trio.move_on_after(_POLL_SECONDS):
                await changed.wait()

    # A connection normally keeps the runtime awake, but a watcher must not.
    runtime.idle_timer.release()
    try:
        await _serve(stream, show, refuse, asleep)
    finally:
        runtime.idle_timer.retain()


def _terminal_to_attach(runtime: Runtime, op: Attach) -> SessionTerminal:
    live = [found for found in matching(runtime, op) if found.is_live]
    if not live:
        others = [found for found in matching(runtime, Attach()) if found.is_live]
        live = [found for found in others if found.sandbox.held and not op.session]
        if len(live) != 1:
            names = [found.conversation.session.name for found in others]
            raise terminal_frames.no_terminal(agent_of(runtime).name, op, names)
    # Prefer a terminal that is at work or was started to one that is only waiting to idle out.
    live.sort(key=lambda found: bool(found.conversation.runs) or found.sandbox.held)
    live.sort(key=lambda found: bool(program_of(found.conversation)))
    return live[-1]


class _Attachment:
    """One attached viewer. It has the session's interactive program, or else tsh."""

    def __init__(self, stream: JsonLineStream, terminal: SessionTerminal, size: Size) -> None:
        self._stream, self._terminal, self._size = stream, terminal, size
        self._stops = terminal.sandbox.stops
        self._joined = ExitStack()
        self._program: tuple[Run, InteractiveProgram, _ProgramFeed] | None = None

    def _is_over(self) -> bool:
        return self._terminal.sandbox.stops != self._stops

    def _join_program(self) -> bool:
        if found := program_of(self._terminal.conversation):
            feed = _ProgramFeed(self._stream, found[1].terminal, self._size)
            self._program = *found, self._joined.enter_context(feed)
            self._terminal.sandbox.release(self)
        return bool(found)

    async def _take(self, request: Input | Resize) -> None:
        if isinstance(request, Resize):
            self._size = request.rows, request.columns
        if self._program:
            _, program, feed = self._program
            if isinstance(request, Resize):
                feed.terminal.resize(feed.view, self._size)
            else:
                feed.terminal.type(feed.view, request.text.encode())
                if program.is_stopped:
                    await program.resume()
        elif isinstance(request, Resize):
            self._terminal.sandbox.open_terminal(self._size)
        else:
            self._terminal.sandbox.type(request.text, self._size)

    async def _show_prompt(self) -> None:
        """Show the scrollback and tsh, until the terminal is stopped or a program takes it."""
        position = 0
        await _send_viewing(self._stream, self._terminal)
        while not self._join_program():
            changed, leaving = TERMINAL_CHANGED.next, self._is_over()
            position = await _send_output(self._stream, self._terminal.sandbox, position)
            if leaving:
                await self._stream.send(Closed(terminal_frames.STOPPED))
                return
            await changed.wait()

    async def _show(self) -> None:
        if not self._program:
            await self._show_prompt()
        if self._program:
            run, program, feed = self._program
            await _send_viewing(self._stream, self._terminal, program=True)
            await program.resume()
            await program.terminal.follow(feed.view, feed.send)
            await feed.reset_modes()
            await run.finished.wait()
            await self._stream.send(ending_of(run))

    async def serve(self) -> None:
        sandbox = self._terminal.sandbox
        with self._joined:
            if not self._join_program():
                sandbox.hold(self)
                self._joined.callback(sandbox.release, self)
                process = await sandbox.ready(restart=False)
                if copy := sandbox.environment.copy:
                    summary.note_shell(process.instance, copy)
                sandbox.open_terminal(self._size)
            await _serve(self._stream, self._show, self._take, self._is_over)


async def attach(runtime: Runtime, stream: JsonLineStream, op: Attach) -> None:
    """Show a running terminal and pass the viewer's keys to it."""
    agent_of(runtime)
    await _Attachment(stream, _terminal_to_attach(runtime, op), (op.rows, op.columns)).serve()


async def read_screen(runtime: Runtime, stream: JsonLineStream, op: ReadScreen) -> None:
    """Send a program's screen, or else the end of the scrollback as a terminal would show it."""
    agent = agent_of(runtime)
    if not (terminals := matching(runtime, op)):
        raise terminal_frames.no_terminal(agent.name, op, [])
    conversation, sandbox = terminals[-1]
    if found := program_of(conversation):
        contents = await found[1].terminal.contents()
    else:
        screen = LazyScreen((op.rows, op.columns), lambda answers: None)
        screen.add(sandbox.scrollback.read(max(0, sandbox.scrollback.end - _MAX_FRAME))[0])
        contents = (await screen.model()).contents()
    await stream.send(ScreenReply(contents))
