"""Tool calls from another program's model, run under an agent's policy and on its terminal.

`ctx mcp serve --agent` is the client.
"""

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Error, Pong
from cortexfs.abi.requests import Op, Ping, parse_request
from cortexfs.agents.engine.conversation import Conversation
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.terminal.frames import AbortCall, CallTool, Returned, Started

_SHAPES: dict[str, type[Op]] = {"call": CallTool, "abort": AbortCall, "ping": Ping}


async def serve(
    stream: JsonLineStream, conversation: Conversation, sandbox: SessionSandbox
) -> None:
    """Serve calls until the client leaves or the user stops the terminal. Either cancels them."""
    session = conversation.session
    calls: dict[int, trio.CancelScope] = {}
    turn = trio.StrictFIFOLock()

    async def answer(call: CallTool, scope: trio.CancelScope) -> None:
        result = None
        with scope:
            # Calls run one at a time, as a model's do, since the terminal has one shell.
            async with turn:
                _, result = await conversation.steps.call_tool(call.tool, call.input)
        calls.pop(call.id, None)
        if result:
            await stream.send(Returned(call.id, result))

    async def handle(line: bytes) -> None:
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
            sandbox.hold(stream, nursery.cancel_scope.cancel)
            await stream.send(Started(session.name, session.get("workspace")))
            while True:
                try:
                    if not (line := await stream.line()):
                        break
                    await handle(line)
                except CtxError as error:
                    await stream.send(Error.of(error))
            nursery.cancel_scope.cancel()
    except* DISCONNECTED:
        pass
    finally:
        sandbox.release(stream)
        await stream.aclose()
    # Otherwise what the client left running would go on, unwatched, until the agent sleeps.
    if not sandbox.held and not conversation.runs:
        await sandbox.stop("the MCP client left")
