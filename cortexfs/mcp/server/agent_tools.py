"""What `ctx mcp serve --agent` offers: that agent's tools, which its runtime judges and runs."""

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
from cortexfs.terminal.frames import AbortCall, CallTool, HostTools, Returned, Started
from cortexfs.tools.catalog import TSH, ToolObject
from cortexfs.tools.protocol import CHANNEL_FRAME_BYTES, Result

_decode = msgspec.json.Decoder(Started | Returned | Error).decode


class _RuntimeConnection:
    def __init__(self, stream: JsonLineStream) -> None:
        self.stream = stream
        self.open = True
        self.waiting: dict[int, trio.MemorySendChannel[Result]] = {}
        # One task sends them all, since a send that is cancelled would leave half a frame.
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
    def __init__(self, agent: AgentDefinition, host: HostTools, nursery: trio.Nursery) -> None:
        self._agent = agent
        self._host = host
        self._nursery = nursery
        self._numbers = itertools.count()
        self._line: _RuntimeConnection | None = None
        self._turn = trio.Lock()

    def tools(self) -> list[ToolObject]:
        return [tool for tool in self._agent.tools() if tool.name != TSH.name]

    def addendum(self, tool: str) -> str:
        return ""

    async def _connected(self) -> _RuntimeConnection:
        """Made at the first call, and again after a stop or a restart."""
        async with self._turn:
            if not self._line or not self._line.open:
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
                self._line = _RuntimeConnection(stream)
                self._nursery.start_soon(self._line.run)
            return self._line

    async def call(self, tool: ToolObject, given: dict[str, Any]) -> Result:
        number = next(self._numbers)
        if len(request := frames.line(CallTool(number, tool.name, given))) > FRAME_BYTES:
            raise too_large("the input", FRAME_BYTES)
        frames.parse(request, "the input")  # The runtime's refusal of a frame names no call.
        line = await self._connected()
        line.waiting[number], results = trio.open_memory_channel[Result](1)
        line.outbox.send_nowait(request)
        try:
            result = await anext(results, None) if line.open else None
        finally:
            if line.waiting.pop(number, None):
                line.outbox.send_nowait(frames.line(AbortCall(number)))
        cause = f"the terminal of {self._agent.name} was stopped; the call's outcome is unknown"
        return result or Result(cause, "ECONNRESET")
