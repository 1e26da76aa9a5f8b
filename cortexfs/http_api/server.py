"""Serve HTTP/1.1 on one connection, with the checks and bounds that every request must pass.

It serves 128 connections at once, and more wait. A connection is closed if a request's head takes
30 seconds or exceeds 64 KiB, or if its body stalls for 30 seconds.
"""

import hmac
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import h11
import msgspec
import trio

from cortexfs.abi.limits import KIB, MIB
from cortexfs.http_api.error_responses import HttpError, error_body
from cortexfs.network.tunnel import Socket, send_all
from cortexfs.service.activation import report

MAX_BODY_BYTES = 32 * MIB
_MAX_HEAD_BYTES = 64 * KIB
# For a request's head, which includes the wait between requests, and for each piece of its body.
_SILENCE_SECONDS = 30
_KEEP_ALIVE_SECONDS = 15
# A keep-alive that opens a stream settles its status, so a provider has this long to refuse.
_OPENING_SECONDS = 60
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


@dataclass
class ClientRequest:
    """One request. Header names are in lower case, and `path` has no query."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes = b""

    @property
    def is_anthropic(self) -> bool:
        return "anthropic-version" in self.headers or self.path.startswith("/v1/messages")


class Responder:
    """Writes the response to one request: either one JSON value, or a stream of events."""

    def __init__(self, client: Socket, parser: h11.Connection, method: str) -> None:
        self.has_begun = False
        self.keep_alive: Callable[[], bytes] | None = None
        """While this is set, its event is sent regularly, so that a client goes on waiting."""
        self._client = client
        self._parser = parser
        self._has_body = method != "HEAD"
        self._lock = trio.StrictFIFOLock()

    def _head(self, status: int, headers: dict[str, str]) -> bytes:
        self.has_begun = True
        reason, pairs = _PHRASES.get(status, ""), list(headers.items())
        return self._parser.send(h11.Response(status_code=status, reason=reason, headers=pairs))

    async def json(self, value: Any, status: int = 200, **headers: str) -> None:
        """Send a whole response. `value` may be JSON that is already encoded."""
        body = value if isinstance(value, bytes) else msgspec.json.encode(value)
        headers |= {"content-type": "application/json", "content-length": str(len(body))}
        data = self._head(status, headers)
        if self._has_body:
            data += self._parser.send(h11.Data(body))
        await send_all(self._client, data + self._parser.send(h11.EndOfMessage()))

    async def events(self, data: bytes, *, is_last: bool = False) -> None:
        """Send a piece of an event stream. Several tasks may call this."""
        headers = {"content-type": "text/event-stream", "cache-control": "no-cache"}
        head = b"" if self.has_begun else self._head(200, headers)
        body = self._parser.send(h11.Data(data)) if data else b""
        end = self._parser.send(h11.EndOfMessage()) if is_last else b""
        async with self._lock:
            await send_all(self._client, head + body + end)


RequestAnswerer = Callable[[ClientRequest, Responder], Awaitable[None]]


def _check_caller(request: ClientRequest, token: str) -> None:
    """Refuse web pages, which can reach loopback too, and whoever lacks the token."""
    host = request.headers.get("host", "").lower()
    name, _, port = host.rpartition(":")
    # The port is not compared, since a tunnel may have changed it.
    if (name if port.isdigit() else host) not in _LOOPBACK_NAMES:
        raise HttpError(403, "the Host header must name loopback, such as 127.0.0.1")
    if request.headers.get("origin", f"http://{host}").lower() != f"http://{host}":
        raise HttpError(403, "requests from web pages are refused, and this one has an Origin")
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    given = [request.headers.get("x-api-key", "")]
    if scheme.lower() == "bearer":
        given.append(bearer.strip())
    if not any(hmac.compare_digest(text.encode(), token.encode()) for text in given):
        raise HttpError(401, "the token is missing or wrong; use ours as the API key")


def _too_large() -> HttpError:
    return HttpError(413, f"the request is larger than the limit of {MAX_BODY_BYTES // MIB} MiB")


class _ClientConnection:
    def __init__(self, client: Socket, token: str, answer: RequestAnswerer) -> None:
        self._client = client
        self._token = token
        self._answer = answer
        self._parser = h11.Connection(h11.SERVER, _MAX_HEAD_BYTES)

    async def _next_event(self) -> object:
        deadline = trio.current_time() + _SILENCE_SECONDS
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            with trio.move_on_at(deadline) as waiting:
                self._parser.receive_data(await self._client.recv(64 * KIB))
            if waiting.cancelled_caught:
                return None
        return event

    async def _read_body(self, request: ClientRequest) -> bytes:
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise _too_large()
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise HttpError(415, "a compressed request is not accepted; send it as it is")
        if self._parser.they_are_waiting_for_100_continue:
            go_on = h11.InformationalResponse(status_code=100, headers=[])
            await send_all(self._client, self._parser.send(go_on))
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            if len(body) > MAX_BODY_BYTES:
                raise _too_large()
        if not isinstance(event, h11.EndOfMessage):
            raise HttpError(408, f"the request's body stopped for {_SILENCE_SECONDS} seconds")
        return bytes(body)

    async def _watch_client(self, responder: Responder, scope: trio.CancelScope) -> None:
        """Keep a silent stream alive, and cancel the request if its client leaves."""
        has_sent_more, opening = False, trio.current_time() + _OPENING_SECONDS
        try:
            while True:
                with trio.move_on_after(_KEEP_ALIVE_SECONDS):
                    if not has_sent_more:
                        await trio.lowlevel.wait_readable(self._client)
                        # What it sends early stays in the socket, where it needs no bound of ours.
                        if not (has_sent_more := bool(await self._client.recv(1, socket.MSG_PEEK))):
                            break
                    await trio.sleep_forever()
                if responder.keep_alive and (responder.has_begun or trio.current_time() >= opening):
                    await responder.events(responder.keep_alive())
        except OSError:
            pass
        scope.cancel()

    async def _respond(self, request: ClientRequest, responder: Responder) -> None:
        try:
            await self._answer(request, responder)
        except (ConnectionResetError, BrokenPipeError):
            raise
        except Exception as error:
            failure = error if isinstance(error, HttpError) else HttpError.of(report(error))
            if not responder.has_begun:
                body = error_body(failure, request.is_anthropic)
                await responder.json(body, failure.status, **failure.headers())

    async def _refuse(self, request: ClientRequest, error: HttpError) -> None:
        body = error_body(error, request.is_anthropic)
        responder = Responder(self._client, self._parser, request.method)
        await responder.json(body, error.status, connection="close")
        # Closing with unread data would reset the connection, and lose the answer.
        self._client.shutdown(socket.SHUT_WR)
        with trio.move_on_after(1):
            while await self._client.recv(256 * KIB):
                pass

    async def serve_request(self) -> bool:
        """Answer the next request. Returns whether the connection can carry another."""
        request = ClientRequest("", "", {})
        try:
            if not isinstance(head := await self._next_event(), h11.Request):
                return False
            request.method = head.method.decode()
            request.path = head.target.decode("latin-1").partition("?")[0]
            for name, value in ((n.decode(), v.decode("latin-1")) for n, v in head.headers):
                earlier = request.headers.get(name)
                request.headers[name] = value if earlier is None else f"{earlier},{value}"
            _check_caller(request, self._token)
            request.body = await self._read_body(request)
        except h11.RemoteProtocolError as error:
            await self._refuse(request, HttpError(error.error_status_hint, f"bad HTTP: {error}"))
            return False
        except HttpError as error:
            await self._refuse(request, error)
            return False
        responder = Responder(self._client, self._parser, request.method)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watch_client, responder, nursery.cancel_scope)
            await self._respond(request, responder)
            nursery.cancel_scope.cancel()
        if can_go_on := self._parser.our_state is self._parser.their_state is h11.DONE:
            self._parser.start_next_cycle()
        return can_go_on


async def serve_connection(token: str, answer: RequestAnswerer, client: Socket) -> None:
    """Answer a client's requests. One whose client leaves is cancelled."""
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    connection = _ClientConnection(client, token, answer)
    while await connection.serve_request():
        pass
