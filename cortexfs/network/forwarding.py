"""Forward one HTTP/1.1 request with a secret's header, on blocking sockets, in constant memory.

Each request is parsed and written anew, so the server reads exactly the one that was judged. The
answer's body is copied without parsing wherever its length allows that.
"""

import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

import h11

from cortexfs.abi.errors import CtxError
from cortexfs.abi.hosts import Destination, parse_destination
from cortexfs.abi.limits import KIB, MIB
from cortexfs.network.http_messages import MAX_HEAD_BYTES, end_to_end
from cortexfs.network.request_kinds import MAX_BODY
from cortexfs.network.tls_socket import TlsSocket

_BLOCK = 256 * KIB
_BODY_BLOCK = MIB
_WHOLE_URL = re.compile(r"https?://(?:[^/?#@]*@)?([^/?#]*)(.*)", re.IGNORECASE)
# A shorter secret could occur in a download by chance.
_MIN_MASKED = 12
# No secret holds one of these.
_CONTROL = re.compile(rb"[\x00-\x1f]")

Peer = socket.socket | TlsSocket


class RefusedRequest(Exception):
    """Ends a connection with an error response."""

    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


class ForwardedAnswer(NamedTuple):
    """How a request has ended."""

    status: int
    keeps_client: bool
    keeps_server: bool


def _next_event(parser: h11.Connection, source: Peer) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(source.recv(_BLOCK))
    return event


class IncomingRequest:
    """A request whose head has been read."""

    def __init__(self, client: Peer, parser: h11.Connection, head: h11.Request) -> None:
        self.client, self.head, self._parser = client, head, parser
        self.method, self.target = head.method.decode(), head.target.decode("latin-1")
        self.headers: dict[str, str] = {}
        for name, value in ((n.decode(), v.decode("latin-1")) for n, v in head.headers):
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value
        self.host = ""
        self._peeked = bytearray()
        self._pieces = self._read_body()

    @classmethod
    def read(cls, client: Peer, received: bytes) -> "IncomingRequest | None":
        parser = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        if received:
            parser.receive_data(received)
        try:
            head = _next_event(parser, client)
        except h11.RemoteProtocolError as error:
            raise RefusedRequest(error.error_status_hint, str(error)) from None
        return cls(client, parser, head) if isinstance(head, h11.Request) else None

    def check_host(self, destination: Destination, default_port: int) -> None:
        """Refuse a request for another host, which the same server might also answer for."""
        # TRACE would echo the secret.
        if self.method.upper() in ("TRACE", "TRACK", "CONNECT"):
            raise RefusedRequest(405, f"{self.method} is not forwarded with a secret")
        named = [self.headers["host"]] if "host" in self.headers else []
        if url := _WHOLE_URL.fullmatch(self.target):
            named, self.target = [url[1]], "/" + url[2].removeprefix("/")
        if not self.target.startswith("/") or "#" in self.target:
            raise RefusedRequest(400, "the request's target is not a path")
        self.host = str(destination).removesuffix(f":{default_port}")
        for text in named:
            with suppress(CtxError):
                host = parse_destination(text)
                if host._replace(port=host.port or default_port) == destination:
                    continue
                # On loopback, a client cannot be told which of its names the secret has.
                if host.is_loopback and destination.is_loopback and host.port == destination.port:
                    continue
            raise RefusedRequest(
                421, f"this connection is to {destination}, and the request is not"
            )

    def _read_body(self) -> Iterator[bytes]:
        if self._parser.they_are_waiting_for_100_continue:
            self.client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            while isinstance(event := _next_event(self._parser, self.client), h11.Data):
                yield event.data
        except h11.RemoteProtocolError as error:
            raise RefusedRequest(400, str(error)) from None

    def peek_body(self) -> bytes:
        while len(self._peeked) <= MAX_BODY and (piece := next(self._pieces, None)) is not None:
            self._peeked += piece
        return bytes(self._peeked)

    def body(self) -> Iterator[bytes]:
        if self._peeked:
            yield bytes(self._peeked)
        yield from self._pieces

    @property
    def is_complete(self) -> bool:
        """Whether all of it has been read, and the client wants to send another."""
        wants_close = "close" in self.headers.get("connection", "").lower()
        is_old = self.head.http_version != b"1.1"
        return self._parser.their_state is h11.DONE and not (wants_close or is_old)

    def trailing_data(self) -> bytes:
        return self._parser.trailing_data[0]


class _Masker:
    """Overwrites a secret in an answer, since some servers repeat a header in an error.

    A secret may straddle two pieces, so the end of an unfinished line waits for the next piece.
    What waits must not depend on the secret, or the pause would tell whether a guess is its start.
    """

    def __init__(self, *secrets: str) -> None:
        long = [text for text in secrets if len(text) >= _MIN_MASKED]
        # As it is, in JSON that escapes slashes, and in a URL.
        forms = (form for t in long for form in (t, t.replace("/", "\\/"), quote(t, safe="")))
        self._secrets = {form.encode() for form in forms}
        self.overlap = max(map(len, self._secrets), default=1) - 1
        self.held = b""
        """The end of the last piece, which goes before the next."""

    def mask_in_place(self, buffer: bytearray, end: int, *, is_last: bool) -> int:
        """Mask `buffer[:end]`, which starts with `held`. Returns how much of it may be sent."""
        # Searching backwards is three times as fast, as Python has another algorithm for that.
        if any(buffer.rfind(secret, 0, end) >= 0 for secret in self._secrets):
            for secret in self._secrets:
                buffer[:end] = buffer[:end].replace(secret, b"*" * len(secret))
        tail = b"" if is_last else bytes(buffer[max(0, end - self.overlap) : end])
        self.held = _CONTROL.split(tail)[-1]
        return end - len(self.held)

    def mask(self, data: bytes, *, is_last: bool = False) -> bytes:
        buffer = bytearray(self.held) + data
        return bytes(buffer[: self.mask_in_place(buffer, len(buffer), is_last=is_last)])


def _send_request(
    request: IncomingRequest, server: Peer, header: tuple[str, str], stand_in: str
) -> h11.Connection:
    dropped = [b"host", b"expect", b"accept-encoding", header[0].lower().encode()]
    if "transfer-encoding" in request.headers:
        dropped.append(b"content-length")
    kept = end_to_end(request.head.headers.raw_items(), *dropped)
    # A client may send the stand-in in a header of its own, which the server would try first.
    headers = [(name, value) for name, value in kept if stand_in.encode() not in value]
    headers = [(b"Host", request.host.encode()), *headers, (header[0].encode(), header[1].encode())]
    # A secret could not be masked in a compressed answer.
    headers.append((b"Accept-Encoding", b"identity"))
    writer = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
    head = h11.Request(
        method=request.method, target=request.target.encode("latin-1"), headers=headers
    )
    server.sendall(writer.send(head))
    for piece in request.body():
        try:
            server.sendall(writer.send(h11.Data(data=piece)))
        except OSError:  # It may answer and close before it has read the body.
            return writer
    if end := writer.send(h11.EndOfMessage()):
        server.sendall(end)
    return writer


def _copy_exactly(server: Peer, client: Peer, count: int, masker: _Masker) -> None:
    """Pass a body through one buffer, since each copy of it would cost a tenth of the speed."""
    view = memoryview(buffer := bytearray(min(count, _BODY_BLOCK) + masker.overlap))
    while count:
        view[: (start := len(masker.held))] = masker.held
        if not (size := server.recv_into(view[start : start + min(count, _BODY_BLOCK)])):
            raise ConnectionResetError
        count -= size
        client.sendall(view[: masker.mask_in_place(buffer, start + size, is_last=not count)])


def _copy_in_chunks(
    parser: h11.Connection, server: Peer, request: IncomingRequest, masker: _Masker
) -> None:
    can_chunk = request.head.http_version == b"1.1"

    def framed(data: bytes) -> bytes:
        return b"%x\r\n%s\r\n" % (len(data), data) if can_chunk and data else data

    while isinstance(event := _next_event(parser, server), h11.Data):
        request.client.sendall(framed(masker.mask(event.data)))
    rest = framed(masker.mask(b"", is_last=True))
    request.client.sendall(rest + b"0\r\n\r\n" if can_chunk else rest)


def forward(
    request: IncomingRequest,
    server: Peer,
    header: tuple[str, str],
    stand_in: str,
    value: str,
) -> ForwardedAnswer:
    """Send the request with `header` in place of the client's own, and pass the answer back."""
    try:
        parser = _send_request(request, server, header, stand_in)
        while isinstance(reply := _next_event(parser, server), h11.InformationalResponse):
            pass
    except (OSError, h11.ProtocolError):  # h11's message could quote the header.
        reply = None
    if not isinstance(reply, h11.Response):
        raise RefusedRequest(
            502, f"{request.host} has closed the connection, or its answer is not HTTP"
        )
    masker, given = _Masker(value, header[1].rpartition(" ")[2]), dict(reply.headers)
    has_body = request.method != "HEAD" and reply.status_code not in (204, 304)
    has_length = b"content-length" in given and b"transfer-encoding" not in given
    dropped = [b"transfer-encoding"] if has_length else [b"transfer-encoding", b"content-length"]
    lines = [b"HTTP/1.1 %d %s" % (reply.status_code, reply.reason)]
    lines += map(b": ".join, end_to_end(reply.headers.raw_items(), *dropped))
    if has_body and not has_length and request.head.http_version == b"1.1":
        lines.append(b"Transfer-Encoding: chunked")
    if not request.is_complete:
        lines.append(b"Connection: close")
    head = masker.mask(b"\r\n".join([*lines, b"", b""]))
    if has_body and has_length:
        length, (early, _) = int(given[b"content-length"]), parser.trailing_data
        request.client.sendall(head + masker.mask(early[:length], is_last=len(early) >= length))
        _copy_exactly(server, request.client, max(0, length - len(early)), masker)
    else:
        request.client.sendall(head)
        try:
            if has_body:
                _copy_in_chunks(parser, server, request, masker)
        except h11.ProtocolError:
            raise ConnectionResetError from None  # A client must not take half a body for all.
    is_closing = b"close" in given.get(b"connection", b"").lower() or reply.http_version != b"1.1"
    keeps_server = parser.our_state is h11.DONE and not is_closing
    return ForwardedAnswer(reply.status_code, request.is_complete, keeps_server)
