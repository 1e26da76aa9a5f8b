"""The tools of `ctx mcp serve --agent`. The agent's runtime checks and runs each call.

The calls run one at a time. They use one session for each workspace, or the session that
`--session` names. When the connection closes, every process that the client started is stopped,
unless a run or a user is using that terminal. The agent then sleeps after its `idle` time.
"""

import itertools
import math
from contextlib import suppress
from typing import Any

import msgspec
import trio

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Error
from cortexfs.abi.limits import FRAME_BYTES, too_large
from cortexfs.agents.definition import AgentDefinition
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.terminal.terminal_frames import AbortCall, CallTool, HostTools, Returned, Started
from cortexfs.tools.catalog import TSH, ToolObject
from cortexfs.tools.protocol import CHANNEL_FRAME_BYTES, Result

_decode = msgspec.json.Decoder(Started | Returned | Error).decode


class _RuntimeConnection:
    """A connection to an agent's runtime, which matches each result to the call waiting for it."""

    def __init__(self, stream: JsonLineStream) -> None:
        self.stream = stream
        self.open = True
        self.waiting: dict[int, trio.MemorySendChannel[Result]] = {}
        # A single task does all the sending, because a cancelled send would leave half a frame.
        self.outbox, self._unsent = trio.open_memory_channel[bytes](math.inf)

    async def _send(self) -> None:
        with suppress(*DISCONNECTED):
            async for data in self._unsent:
                await self.stream.write(data)

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._send)
                while line := await self.stream.line():
                    answer = _decode(line)
                    if isinstance(answer, Returned) and answer.id in self.waiting:
                        self.waiting.pop(answer.id).send_nowait(answer.result)
                nursery.cancel_scope.cancel()
        finally:
            self.open = False
            for waiter in self.waiting.values():
                waiter.close()
            await self.stream.aclose()


class AgentTools:
    """Offers one agent's tools to an MCP client, for as long as `ctx mcp serve` runs."""

    def __init__(self, agent: AgentDefinition, host: HostTools, nursery: trio.Nursery) -> None:
        self._agent = agent
        self._host = host
        self._nursery = nursery
        self._numbers = itertools.count()
        self._connection: _RuntimeConnection | None = None
        self._lock = trio.Lock()

    def tools(self) -> list[ToolObject]:
        return [tool for tool in self._agent.tools() if tool.name != TSH.name]

    def addendum(self, tool: str) -> str:
        """Return extra text for a tool's description. An agent's tools have none."""
        return ""

    async def _connect(self) -> _RuntimeConnection:
        """Return the connection to the runtime, opening it at first use and after it has closed."""
        async with self._lock:
            if not self._connection or not self._connection.open:
                stream = await JsonLineStream.connect(self._agent.socket, CHANNEL_FRAME_BYTES)
                try:
                    await stream.send(self._host)
                    if not (line := await stream.line()):
                        raise CtxError("ECONNRESET", f"the runtime of {self._agent.name} stopped")
                    if isinstance(answer := _decode(line), Error):
                        raise answer.exception()
                except BaseException:
                    await stream.aclose()
                    raise
                self._connection = _RuntimeConnection(stream)
                self._nursery.start_soon(self._connection.run)
            return self._connection

    async def call(self, tool: ToolObject, arguments: dict[str, Any]) -> Result:
        number = next(self._numbers)
        if len(request := frames.line(CallTool(number, tool.name, arguments))) > FRAME_BYTES:
            raise too_large("the input", FRAME_BYTES)
        frames.parse(request, "the input")  # Check here: the runtime's error names no call.
        connection = await self._connect()
        connection.waiting[number], results = trio.open_memory_channel[Result](1)
        connection.outbox.send_nowait(request)
        try:
            result = await anext(results, None) if connection.open else None
        finally:
            if connection.waiting.pop(number, None):
                connection.outbox.send_nowait(frames.line(AbortCall(number)))
        cause = f"the terminal of {self._agent.name} was stopped; the call's outcome is unknown"
        return result or Result(cause, "ECONNRESET")
