"""Those who watch a terminal or are attached to it. Each has a connection to itself."""

import select
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING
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
from cortexfs.terminal import frames
from cortexfs.terminal.frames import Attach, Closed, Input, Resize, TerminalOutput, Viewing, Watch

if TYPE_CHECKING:
    from cortexfs.agents.server.connection import Connection

_SHAPES: dict[str, type[Op]] = {"input": Input, "resize": Resize, "ping": Ping}
_FRAME = 64 * KIB
_LOOK_SECONDS = 0.2

Found = tuple[Conversation, SessionSandbox]


def agent_of(runtime: Runtime) -> AgentDefinition:
    if runtime.target.agent is None:
        raise invalid("a model has no terminal", "use an agent's socket")
    return runtime.target.agent


def is_live(conversation: Conversation, bench: SessionSandbox) -> bool:
    return bool(conversation.runs) or bench.held or bench.running


def matching(runtime: Runtime, op: frames.TerminalOp) -> list[Found]:
    """The newest stands last. Looking does not count as using them."""
    found = []
    for (_, space, name), conversation in runtime.conversations.items():
        if conversation.tools and (bench := conversation.tools.bench).placed:
            workspace = bench.setting.workspace
            near = not (op.directory and workspace) or within(op.directory, workspace)
            if (name, space) == (op.session, op.space) if op.session else near:
                found.append((conversation, bench))
    return sorted(found, key=lambda one: one[1].placed)


async def _send_news(stream: JsonLineStream, bench: SessionSandbox, position: int) -> int:
    text, position = bench.screen.read(position)
    if text:
        await stream.send_all(
            TerminalOutput(text[at : at + _FRAME]) for at in range(0, len(text), _FRAME)
        )
    return position


def _hung_up(stream: JsonLineStream) -> bool:
    """Unlike the end of its requests, which is all that `socat` means by closing."""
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
            await trio.sleep(_LOOK_SECONDS)
        nursery.cancel_scope.cancel()

    async def bound() -> None:
        """One who does not read must not keep us here."""
        while not over():
            await trio.sleep(_LOOK_SECONDS)
        nursery.cancel_scope.relative_deadline = 1

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listen)
            nursery.start_soon(bound)
            await show()
            nursery.cancel_scope.cancel()
    except* DISCONNECTED:
        pass
    await stream.aclose()


async def watch(connection: "Connection", op: Watch) -> None:
    runtime, stream = connection.runtime, connection.stream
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
            news, leaving = TERMINAL_CHANGED.next, asleep()
            if shown:
                positions[shown] = await _send_news(stream, shown, positions.get(shown, 0))
                if op.session and shown.stops != stops:
                    return await stream.send(Closed(frames.STOPPED))
            for conversation, bench in matching(runtime, op)[-1:]:
                if not shown or bench.placed > shown.placed:
                    shown, stops = bench, bench.stops
                    await stream.send(Viewing(conversation.session.name, bench.setting.workspace))
                    positions[bench] = await _send_news(stream, bench, positions.get(bench, 0))
            if leaving:
                return await stream.send(Closed(frames.ASLEEP))
            with trio.move_on_after(_LOOK_SECONDS):
                await news.wait()

    # A connection keeps the runtime awake. This one gives that up.
    runtime.idle_timer.release()
    try:
        await _serve(stream, show, refuse, asleep)
    finally:
        runtime.idle_timer.retain()


async def attach(connection: "Connection", op: Attach) -> None:
    runtime, stream = connection.runtime, connection.stream
    agent = agent_of(runtime)
    live = [one for one in matching(runtime, op) if is_live(*one)]
    if not live:
        others = [one for one in matching(runtime, Attach()) if is_live(*one)]
        live = [one for one in others if one[1].held and not op.session]
        if len(live) != 1:
            raise frames.no_terminal(agent.name, op, [one[0].session.name for one in others])
    # One that is at work, or was started, comes before one that is only waiting to idle out.
    conversation, bench = sorted(live, key=lambda one: bool(one[0].runs) or one[1].held)[-1]
    size, stops = (op.rows, op.columns), bench.stops

    def take(request: Input | Resize) -> None:
        nonlocal size
        if isinstance(request, Resize):
            bench.open(size := (request.rows, request.columns))
        else:
            bench.type(request.text, size)

    async def show() -> None:
        position = 0
        await stream.send(Viewing(conversation.session.name, bench.setting.workspace))
        while True:
            news, leaving = TERMINAL_CHANGED.next, bench.stops != stops
            position = await _send_news(stream, bench, position)
            if leaving:
                return await stream.send(Closed(frames.STOPPED))
            await news.wait()

    bench.hold(connection)
    try:
        await bench.ready(restart=False)
        bench.open(size)
        await _serve(stream, show, take, lambda: bench.stops != stops)
    finally:
        bench.release(connection)
