"""The first process of a server's sandbox. It takes ctxterm's frames, and speaks MCP.

- A server crashes, times out, or sends a message over 16 MiB. That call fails, showing the end of
  the server's stderr. The next call restarts the server.
- A server prints other text on stdout. The text is skipped, with one warning.
- A server offers a tool whose name is invalid, too long or taken, whose schema is invalid, or which
  runs only as a task. That tool is left out, and `add` prints one line about it.
- A server has control or hidden characters in a description or schema, a description over 16 KiB,
  or a schema over 128 KiB. That tool is left out in the same way.
"""

import json
import logging
import os
import socket
from contextlib import suppress

import msgspec
import trio
from mcp import Client

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.runtime_status import WorkerStatus
from cortexfs.host import own_process, procfs
from cortexfs.host.runtime_sockets import take_connections
from cortexfs.mcp.client import offers, server_definition
from cortexfs.mcp.client.call_timer import CallTimer
from cortexfs.mcp.client.connection import ServerConnection, as_json
from cortexfs.mcp.client.tool_results import as_result
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.tools import executable, protocol
from cortexfs.tools.protocol import Finished, Invocation, Printed, Result
from cortexfs.tools.workers.runtime_link import Outbox, supply_sockets


class Bridge:
    """Turns the runtime's calls into requests to one server. It lives as long as the sandbox."""

    def __init__(self, outbox: Outbox, nursery: trio.Nursery) -> None:
        keys: dict[str, str] = {}
        with suppress(FileNotFoundError), open(server_definition.KEYS, "rb") as file:
            keys = json.load(file)
        self._server = server_definition.load(server_definition.DEFINITION)
        self._put = outbox.put
        self._nursery = nursery
        self._connection = ServerConnection(self._server, keys, nursery, self._warn)
        self._calls: dict[int, trio.CancelScope] = {}

    def _warn(self, text: str) -> None:
        self._put(Printed(text, "worker"))

    def handle(self, frame: protocol.ToCtxterm) -> None:
        if isinstance(frame, protocol.Invoke):
            self._calls[frame.id] = trio.CancelScope()
            self._nursery.start_soon(self._run, frame)
        elif isinstance(frame, protocol.Abort) and frame.id in self._calls:
            self._calls[frame.id].cancel()
        elif isinstance(frame, protocol.Evict):
            self._nursery.start_soon(self._exit)

    async def _exit(self) -> None:
        await self._connection.close()
        self._nursery.cancel_scope.cancel()

    async def _perform(self, invocation: Invocation) -> Result:
        """Call a tool, or list the server's tools if the invocation names none."""
        connection, timer = self._connection, CallTimer(invocation.timeout or self._server.timeout)
        os.chdir(invocation.cwd)  # A server that has yet to start will start here.
        if not invocation.tool:
            described = await connection.request(offers.describe, timer)
            return Result("", structured=connection.redact(described))
        given = executable.check_input(invocation.tool, invocation.schema or {}, invocation.input)
        name = invocation.tool.partition(".")[2]

        async def call(client: Client) -> offers.Json:
            if name in self._server.wrappers:
                return await offers.WRAPPERS[name].call(client, given)
            return as_json(await client.call_tool(name, given, progress_callback=timer.renew))

        return as_result(connection.redact(await connection.request(call, timer)))

    async def _run(self, run: protocol.Invoke) -> None:
        result = Result("cancelled", "ECANCELED")
        try:
            with self._calls[run.id]:
                result = await self._perform(run.invocation)
        except Exception as error:
            failure = explain(error)
            result = Result.of(CtxError(failure.code, self._connection.redact(str(failure))))
        del self._calls[run.id]
        size = procfs.tree_bytes(os.getpid())
        self._put(protocol.WorkerList([WorkerStatus(run.invocation.tool, size)]))
        self._put(Finished(run.id, result))


async def _serve(runtime: socket.socket) -> None:
    """Exchange frames until the runtime leaves."""
    stream = JsonLineStream.of(runtime, protocol.CHANNEL_FRAME_BYTES)
    filled = trio.lowlevel.ParkingLot()
    outbox = Outbox(filled.unpark_all)

    async def send_frames() -> None:
        while True:
            if not outbox:
                await filled.park()
            data, pause = outbox.take()
            await stream.write(data)
            await trio.sleep(pause)

    decode = msgspec.json.Decoder(protocol.ToCtxterm).decode
    async with trio.open_nursery() as nursery:
        bridge = Bridge(outbox, nursery)
        nursery.start_soon(send_frames)
        while line := await stream.line():
            bridge.handle(decode(line))
        nursery.cancel_scope.cancel()


def main() -> None:
    runtime, requests = (socket.socket(fileno=fd) for fd in take_connections())
    own_process.adopt_orphans()
    supply_sockets(requests)
    # Our stderr leads to the instance's log, and the SDK would quote the server there.
    logging.disable()
    os.dup2(os.open(os.devnull, os.O_RDWR), 2)
    trio.run(_serve, runtime)
