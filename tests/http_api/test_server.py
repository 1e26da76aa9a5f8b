"""The front's timers, on a clock that the test drives."""

import socket
from functools import partial

import trio

from cortexfs.http_api.server import serve_connection
from cortexfs.network import tunnel

HEAD = b"POST /v1/x HTTP/1.1\r\nHost: localhost\r\nX-Api-Key: token\r\n"


async def answer_slowly(request, responder):
    responder.keep_alive = lambda: b": waiting\n\n"
    await trio.sleep(85)  # For the first minute, a provider's refusal can still set the status.
    responder.keep_alive = None
    await responder.events(b"data: last\n\n", is_last=True)


async def exchange(nursery, clock, data):
    listener = await tunnel.listen(trio.socket.socket(), ("127.0.0.1", 0))
    client = socket.create_connection(listener.getsockname())
    client.sendall(data)
    nursery.start_soon(tunnel.serve, listener, partial(serve_connection, "token", answer_slowly))
    clock.autojump_threshold = 0.02
    async with trio.SocketStream(trio.socket.from_stdlib_socket(client)) as stream:
        return b"".join([piece async for piece in stream])


async def test_a_silent_stream_is_kept_alive_and_an_idle_connection_is_closed(nursery, mock_clock):
    received = await exchange(nursery, mock_clock, HEAD + b"\r\n")
    assert received.count(b": waiting") == 2 and received.endswith(b"last\n\n\r\n0\r\n\r\n")


async def test_a_body_that_stalls_is_refused(nursery, mock_clock):
    received = await exchange(nursery, mock_clock, HEAD + b"Content-Length: 9\r\n\r\nhalf")
    assert received.startswith(b"HTTP/1.1 408")
