"""Serving the socket on which programs inside a sandbox call tools. An agent writes the calls."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from cortexfs.abi import frames
from cortexfs.service.activation import report
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.tools.protocol import Result, SandboxToolRequest

_MAX_CLIENTS = 16

RequestHandler = Callable[[SandboxToolRequest], Awaitable[Result]]


async def serve_channel(channel: socket.socket, handle: RequestHandler) -> None:
    slots = trio.Semaphore(_MAX_CLIENTS)

    async def serve(connected: trio.socket.SocketType) -> None:
        with connected, suppress(*DISCONNECTED):
            await _serve_client(JsonLineStream(trio.SocketStream(connected)), handle)
        slots.release()

    with trio.socket.from_stdlib_socket(channel.dup()) as listener:
        async with trio.open_nursery() as nursery:
            while True:
                await slots.acquire()
                nursery.start_soon(serve, (await listener.accept())[0])


async def _serve_client(stream: JsonLineStream, handle: RequestHandler) -> None:
    async def cancel_if_left() -> None:
        await stream.peek()
        nursery.cancel_scope.cancel()

    result = Result("cancelled", "ECANCELED")
    try:
        value = frames.parse_object(await stream.line() or b"", "the call")
        request = frames.convert(value, SandboxToolRequest, "the call")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_if_left)
            result = await handle(request)
            nursery.cancel_scope.cancel()
    except Exception as error:
        result = Result.of(report(error))
    await stream.send(result)
