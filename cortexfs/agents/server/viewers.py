"""Serving the clients that watch a terminal or are attached to it. Each has its own connection."""

import select
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import trio

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Error, Pong
from cortexfs.abi.limits import KIB
from cortexfs.abi.mounts import within
from cortexfs.abi.names import check_name
from cortexfs.abi.requests import Op, Ping, parse_request
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.conversation import Conversation
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.execution.scrollback import TERMINAL_CHANGED
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.terminal import terminal_frames
from cortexfs.terminal.terminal_frames import (
    Attach,
    Closed,
    Input,
    Resize,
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
        if sandbox.last_used and (named if op.session else near):
            found.append(SessionTerminal(conversation, sandbox))
    return sorted(found, key=lambda terminal: terminal.sandbox.last_used)


async def _send_output(stream: JsonLineStream, sandbox: SessionSandbox, position: int) -> int:
    text, position = sandbox.scrollback.read(position)
    if text:
        await stream.send_all(
            TerminalOutput(text[at : at + _MAX_FRAME]) for at in range(0, len(text), _MAX_FRAME)
        )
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
    take: Callable[[Input | Resize], None],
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
                    take(request)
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


async def watch(runtime: Runtime, stream: JsonLineStream, op: Watch) -> None:
    """Show a session's terminal or, with no session named, always the latest one's."""
    agent_of(runtime)
    if op.session:
        check_name(op.session, "session")

    def asleep() -> bool:
        return runtime.idle_timer.scope.cancel_called

    def refuse(request: Input | Resize) -> None:
        raise CtxError("EACCES", "watch is read-only", "to type, use attach")

    async def show() -> None:
        positions: WeakKeyDictionary[SessionSandbox, int] = WeakKeyDictionary()
        shown: SessionSandbox | None = None
        stops = 0
        while True:
            changed, leaving = TERMINAL_CHANGED.next, asleep()
            if shown:
                positions[shown] = await _send_output(stream, shown, positions.get(shown, 0))
                if op.session and shown.stops != stops:
                    return await stream.send(Closed(terminal_frames.STOPPED))
            for conversation, sandbox in matching(runtime, op)[-1:]:
                if not shown or sandbox.last_used > shown.last_used:
                    shown, stops = sandbox, sandbox.stops
                    await stream.send(
                        Viewing(conversation.session.name, sandbox.environment.workspace)
                    )
                    positions[sandbox] = await _send_output(
                        stream, sandbox, positions.get(sandbox, 0)
                    )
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


async def attach(runtime: Runtime, stream: JsonLineStream, op: Attach) -> None:
    """Show a running terminal and pass the viewer's keys to it."""
    agent = agent_of(runtime)
    live = [found for found in matching(runtime, op) if found.is_live]
    if not live:
        others = [found for found in matching(runtime, Attach()) if found.is_live]
        live = [found for found in others if found.sandbox.held and not op.session]
        if len(live) != 1:
            names = [found.conversation.session.name for found in others]
            raise terminal_frames.no_terminal(agent.name, op, names)
    # Prefer a terminal that is at work or was started to one that is only waiting to idle out.
    live.sort(key=lambda found: bool(found.conversation.runs) or found.sandbox.held)
    conversation, sandbox = live[-1]
    size, stops = (op.rows, op.columns), sandbox.stops

    def take(request: Input | Resize) -> None:
        nonlocal size
        if isinstance(request, Resize):
            sandbox.open_terminal(size := (request.rows, request.columns))
        else:
            sandbox.type(request.text, size)

    async def show() -> None:
        position = 0
        await stream.send(Viewing(conversation.session.name, sandbox.environment.workspace))
        while True:
            changed, leaving = TERMINAL_CHANGED.next, sandbox.stops != stops
            position = await _send_output(stream, sandbox, position)
            if leaving:
                return await stream.send(Closed(terminal_frames.STOPPED))
            await changed.wait()

    sandbox.hold(stream)
    try:
        await sandbox.ready(restart=False)
        sandbox.open_terminal(size)
        await _serve(stream, show, take, lambda: sandbox.stops != stops)
    finally:
        sandbox.release(stream)
