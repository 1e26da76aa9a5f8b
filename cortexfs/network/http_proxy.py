"""The HTTP proxy that a sandbox talks to. It decides nothing: its `Connector` applies policy.

A CONNECT request becomes a tunnel. A plain request is forwarded with its `Host` taken from the
URL that was checked, and the connection then closes. So each connection has one destination.

One sandbox has at most 128 connections open through the proxy, and further ones wait. The proxy
closes a connection that has been silent for 30 minutes. A request's head is limited to 64 KiB.
"""

import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

import h11
import trio

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.hosts import Destination, parse_destination
from cortexfs.abi.limits import KIB
from cortexfs.network import tunnel
from cortexfs.network.dial import Route
from cortexfs.network.http_messages import MAX_HEAD_BYTES, end_to_end, error_response
from cortexfs.network.tunnel import Socket, send_all

_HEAD_SECONDS = 30
_IDLE_SECONDS = 1800
_URL = re.compile(r"http://(?:[^/?#@]*@)?([^/?#]*)([^#]*)(?:#.*)?", re.IGNORECASE)


# Takes a destination, and whether the request is plain HTTP. It raises CtxError to refuse, and
# cancels the body of its `async with` when the right is revoked.
Connector = Callable[[Destination, bool], AbstractAsyncContextManager[Route]]
# Serves a client itself. It gets what has been read of a plain request.
Interceptor = Callable[[Socket, bytes], Awaitable[None]]
# Takes the same as a `Connector`, and returns who serves that connection in its place, if anyone.
FindInterceptor = Callable[[Destination, bool], Interceptor | None]

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


async def _next_event(parser: h11.Connection, source: Socket) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(await source.recv(256 * KIB))
    return event


def _parse_target(request: h11.Request) -> tuple[Destination, str]:
    """Return the request's destination, and for a plain request its path."""
    target = request.target.decode("latin-1")
    if request.method == b"CONNECT":
        if not (destination := parse_destination(target)).port:
            raise invalid("CONNECT needs HOST:PORT")
        return destination, ""
    if request.method.upper() == b"TRACE":
        # The host's own proxy would echo the request, with the password that we add to it.
        raise invalid("this proxy does not forward TRACE")
    if not (url := _URL.fullmatch(target)):
        raise invalid("this is a proxy: send CONNECT, or a whole http:// URL")
    destination = parse_destination(url[1])
    return destination._replace(port=destination.port or 80), "/" + url[2].removeprefix("/")


async def _refuse(client: Socket, status: int, reason: str) -> None:
    await send_all(client, error_response(status, reason))
    # Closing with unread data would reset the connection, and lose the answer.
    client.shutdown(trio.socket.SHUT_WR)
    with trio.move_on_after(1):
        while await client.recv(64 * KIB):
            pass


async def _forward(
    client: Socket, parser: h11.Connection, request: h11.Request, route: Route, url: tuple[str, str]
) -> None:
    """Forward one plain request. `url` is its host and its path."""
    host, path = url
    headers = [(b"Host", host.encode()), *end_to_end(request.headers.raw_items(), b"host")]
    if any(name == b"transfer-encoding" for name, _ in request.headers):
        # With both, the next hop might take part of the body for a second request.
        headers = end_to_end(headers, b"content-length")
    headers += [(name.encode(), value.encode()) for name, value in route.proxy_headers or ()]
    target = path if route.proxy_headers is None else f"http://{host}{path}"
    headers.append((b"Connection", b"close"))
    server = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
    outgoing = h11.Request(method=request.method, target=target.encode("latin-1"), headers=headers)
    await send_all(route.socket, server.send(outgoing))

    def on_data() -> None:
        nursery.cancel_scope.relative_deadline = _IDLE_SECONDS

    async def send_body() -> None:
        # A server may answer and close before it has read the body. Its answer still counts.
        with suppress(OSError):
            while isinstance(event := await _next_event(parser, client), h11.Data):
                await send_all(route.socket, server.send(event))
                on_data()
            await send_all(route.socket, server.send(h11.EndOfMessage()))

    async with trio.open_nursery() as nursery:
        on_data()
        nursery.start_soon(send_body)
        while isinstance(
            reply := await _next_event(server, route.socket),
            h11.InformationalResponse | h11.Response,
        ):
            lines = [b"HTTP/1.1 %d %s" % (reply.status_code, reply.reason)]
            lines += map(b": ".join, end_to_end(reply.headers.raw_items()))
            if isinstance(reply, h11.Response):
                head = b"\r\n".join([*lines, b"Connection: close", b"", b""])
                await send_all(client, head + server.trailing_data[0])
                await tunnel.copy(route.socket, client, on_data)
                break
            await send_all(client, b"\r\n".join([*lines, b"", b""]))
        nursery.cancel_scope.cancel()


async def _read_head(parser: h11.Connection, client: Socket) -> tuple[object, bytes]:
    """Return the first event, and all that has been received."""
    received = b""
    with trio.move_on_after(_HEAD_SECONDS):
        while (event := parser.next_event()) is h11.NEED_DATA:
            parser.receive_data(data := await client.recv(4 * KIB))
            received += data
        return event, received
    return None, received


async def serve(
    connector: Connector, client: Socket, find_interceptor: FindInterceptor = lambda *_: None
) -> None:
    """Serve one connection from the sandbox."""
    parser = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
    async with AsyncExitStack() as stack:
        try:
            request, received = await _read_head(parser, client)
            if not isinstance(request, h11.Request):
                return
            destination, path = _parse_target(request)
            if intercept := find_interceptor(destination, bool(path)):
                if not path:
                    await send_all(client, _ESTABLISHED)
                await intercept(client, received if path else parser.trailing_data[0])
                return
            route = await stack.enter_async_context(connector(destination, bool(path)))
        except h11.RemoteProtocolError as error:
            await _refuse(client, error.error_status_hint, str(error))
            return
        except CtxError as error:
            await _refuse(client, {"EACCES": 403, "EINVAL": 400}.get(error.code, 502), str(error))
            return
        if path:
            host = str(destination).removesuffix(":80")
            try:
                await _forward(client, parser, request, route, (host, path))
            except* h11.ProtocolError:
                pass  # One side broke off, or does not speak HTTP. Closing tells the other.
        else:
            await send_all(client, _ESTABLISHED)
            await send_all(route.socket, parser.trailing_data[0])
            await tunnel.join(client, route.socket, _IDLE_SECONDS)
