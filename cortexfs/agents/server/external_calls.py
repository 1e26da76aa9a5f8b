"""Another program's model, calling an agent's tools: under its policy, and on its terminal."""

from functools import partial

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Error, Pong
from cortexfs.abi.requests import Op, Ping, parse_request
from cortexfs.agents.engine.conversation import Conversation
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.terminal.frames import AbortCall, CallTool, Returned, Started

_SHAPES: dict[str, type[Op]] = {"call": CallTool, "abort": AbortCall, "ping": Ping}


async def serve(stream: JsonLineStream, conversation: Conversation, bench: SessionSandbox) -> None:
    """Until the guest leaves or a person stops the terminal. Either cancels its calls."""
    tools, session = conversation.tools, conversation.session
    calls: dict[int, trio.CancelScope] = {}
    turn = trio.StrictFIFOLock()

    async def answer(call: CallTool, scope: trio.CancelScope) -> None:
        assert tools
        proceed, result = partial(tools.call, call.tool, call.input), None
        with scope:
            # One at a time, as a model's are: the terminal has one shell.
            async with turn:
                context, recall = conversation.tool_context(), conversation.recall
                result = await recall.around_call(
                    context, call.tool, call.input, tools.cwd, proceed
                )
        calls.pop(call.id, None)
        if result:
            await stream.send(Returned(call.id, result))

    async def take(line: bytes) -> None:
        request = parse_request(line, _SHAPES)
        if isinstance(request, CallTool):
            calls[request.id] = trio.CancelScope()
            nursery.start_soon(answer, request, calls[request.id])
        elif not isinstance(request, AbortCall):
            await stream.send(Pong())
        elif request.id in calls:
            calls[request.id].cancel()

    try:
        async with trio.open_nursery() as nursery:
            bench.hold(stream, nursery.cancel_scope.cancel)
            await stream.send(Started(session.name, session.get("workspace")))
            while True:
                try:
                    if not (line := await stream.line()):
                        break
                    await take(line)
                except CtxError as error:
                    await stream.send(Error.of(error))
            nursery.cancel_scope.cancel()
    except* DISCONNECTED:
        pass
    finally:
        bench.release(stream)
        await stream.aclose()
    # Else what the guest left running would go on, unwatched, until the agent sleeps.
    if not bench.held and not conversation.runs:
        await bench.stop("the MCP client left")
