"""The process that adds a secret to a sandbox's requests, so that the runtime never holds one.

The runtime hands it each connection to a host that has a secret. It ends the client's TLS, and has
the runtime judge every request and dial the server. It then verifies the server, and writes one
header. Each connection has a thread, since OpenSSL does the work and releases the GIL.

TLS is ended only for the hosts of the agent's secrets, with an authority that is new for each
sandbox. A secret goes over plain HTTP only to loopback. A request that names another host is
refused, and a redirect to one gets no secret. The server is verified by the system's authorities,
and by those that the user's settings name outside any folder that the agent can write.
"""

import os
import select
import socket
import ssl
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import cache

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.abi.hosts import Destination
from cortexfs.host import own_process
from cortexfs.network import request_kinds, secret_store
from cortexfs.network.forwarding import IncomingRequest, Peer, RefusedRequest, forward
from cortexfs.network.http_messages import error_response
from cortexfs.network.secret_frames import (
    MAX_PACKET,
    Handover,
    Problem,
    RequestSeen,
    RequestVerdict,
)
from cortexfs.network.secret_store import SecretSettings, SecretSource
from cortexfs.network.tls_socket import TlsSocket

_HANDSHAKE_SECONDS = 30
_IDLE_SECONDS = 1800
_CACHE_SECONDS = 300
_TLS_RECORD = b"\x16"


class SecretValues:
    """Reads secrets, and keeps what a command has printed for a few minutes."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._printed: dict[SecretSource, tuple[str, float]] = {}

    def get(self, name: str) -> tuple[SecretSettings, str]:
        settings, source = secret_store.load(self._folder, name)
        if not source.command:
            return settings, source.value
        with self._lock:
            value, expires = self._printed.get(source, ("", 0))
            if time.monotonic() >= expires:
                value = source.read(dict(os.environ))
                self._printed[source] = value, time.monotonic() + _CACHE_SECONDS
        return settings, value

    def forget(self) -> None:
        self._printed.clear()


@cache
def _context_for_clients(certificate: str, key: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    context.num_tickets = 0
    # OpenSSL wants paths, and through pipes the key touches no disk.
    with ExitStack() as stack:
        paths = []
        for text in (certificate, key):
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with open(writing, "w") as pipe:
                pipe.write(text)
            paths.append(f"/proc/self/fd/{reading}")
        context.load_cert_chain(paths[0], paths[1])
    return context


class InterceptedConnection:
    """One connection from the sandbox, to one host."""

    def __init__(
        self, given: Handover, channel: socket.socket, values: SecretValues, trust: ssl.SSLContext
    ) -> None:
        self._given, self._channel, self._values, self._trust = given, channel, values, trust
        self._destination = Destination(given.host, given.port)
        self._server: Peer | None = None
        self._server_socket: socket.socket | None = None
        self._is_tls = False

    def _report(self, text: str) -> None:
        self._channel.send(msgspec.json.encode(Problem(text)))

    def _drop_server(self) -> None:
        if self._server_socket:
            self._server_socket.close()
        self._server = self._server_socket = None

    def _has_server(self) -> bool:
        """Whether the last connection is still open. A server says nothing between requests."""
        if not self._server_socket:
            return False
        poller = select.poll()
        poller.register(self._server_socket, select.POLLIN)
        has_unread = isinstance(self._server, TlsSocket) and self._server.has_unread()
        return not (has_unread or poller.poll(0))

    def _use_server(self, server: socket.socket) -> None:
        self._drop_server()
        self._server_socket = server
        server.settimeout(_HANDSHAKE_SECONDS)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        try:
            self._server = (
                TlsSocket(server, self._trust, self._given.host) if self._is_tls else server
            )
        except OSError as error:
            why = getattr(error, "verify_message", None) or error.strerror or error
            self._report(
                cause := f"no secret was sent, as TLS with {self._destination} failed: {why}"
            )
            raise RefusedRequest(502, cause) from None
        server.settimeout(_IDLE_SECONDS)

    def _ask(self, request: IncomingRequest) -> str:
        """Return the name of the secret to add, once the runtime agrees. This may take minutes."""
        reads = request_kinds.only_reads(
            request.method, request.target, request.headers, request.peek_body
        )
        path = request.target.partition("?")[0][:2000]
        seen = RequestSeen(request.method[:40], path, reads, self._has_server(), self._is_tls)
        self._channel.send(msgspec.json.encode(seen))
        data, fds, _, _ = socket.recv_fds(self._channel, MAX_PACKET, 1)
        if not data:
            raise ConnectionAbortedError
        for fd in fds:
            self._use_server(socket.socket(fileno=fd))
        if (verdict := msgspec.json.decode(data, type=RequestVerdict)).status:
            raise RefusedRequest(verdict.status, verdict.reason)
        return verdict.secret

    def _serve_request(self, request: IncomingRequest) -> bool:
        """Returns whether the client may send another."""
        request.check_host(self._destination, 443 if self._is_tls else 80)
        name = self._ask(request)
        try:
            settings, value = self._values.get(name)
        except CtxError as error:
            self._report(cause := f"the secret {name} cannot be read: {error.cause}")
            raise RefusedRequest(502, cause) from None
        # The runtime has checked both, but the secret may have been replaced since.
        if not settings.covers(self._destination):
            raise RefusedRequest(403, f"the secret {name} is no longer for {self._destination}")
        assert self._server and (self._is_tls or self._destination.is_loopback)
        header = settings.header_for(value, is_git=request_kinds.is_git(request.target))
        answer = forward(request, self._server, header, settings.stand_in, value)
        if answer.status == 401:
            self._values.forget()
            remedy = f"the user can store it again: ctx secret add {name}"
            self._report(f"{self._destination} has answered 401 to the secret {name}; {remedy}")
        if not answer.keeps_server:
            self._drop_server()
        return answer.keeps_client

    def _secure(self, client: socket.socket, received: bytes) -> TlsSocket:
        context = _context_for_clients(self._given.certificate, self._given.key)
        try:
            return TlsSocket(client, context, None, received)
        except ssl.SSLError as error:
            if "ALERT" in str(error.reason):
                self._report(
                    f"a client of {self._destination} has refused the sandbox's authority:"
                    " with a secret it must trust $SSL_CERT_FILE, and pin no certificate"
                )
            raise

    def _serve_client(self, client: socket.socket) -> None:
        client.settimeout(_HANDSHAKE_SECONDS)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        peer: Peer = client
        if (received := self._given.received or client.recv(MAX_PACKET)).startswith(_TLS_RECORD):
            peer, received, self._is_tls = self._secure(client, received), b"", True
        client.settimeout(_IDLE_SECONDS)
        try:
            while (request := IncomingRequest.read(peer, received)) and self._serve_request(
                request
            ):
                received = request.trailing_data()
        except RefusedRequest as refusal:
            peer.sendall(error_response(refusal.status, refusal.reason))
            # Closing with unread data would reset the connection, and lose the answer.
            deadline = time.monotonic() + 1
            client.settimeout(1)
            while time.monotonic() < deadline and client.recv(MAX_PACKET):
                pass

    def serve(self, client: socket.socket) -> None:
        with self._channel, client, suppress(OSError):
            try:
                self._serve_client(client)
            finally:
                self._drop_server()


def main() -> None:
    """The arguments are the folder of secrets, and the authorities by which to verify servers."""
    own_process.die_with_parent()
    own_process.keep_memory_private()
    values, trust = SecretValues(sys.argv[1]), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.set_alpn_protocols(["http/1.1"])
    with suppress(OSError):  # With none, no server is trusted.
        trust.load_verify_locations(sys.argv[2])
    control = socket.socket(fileno=0)
    control.setblocking(True)
    while True:
        data, fds, _, _ = socket.recv_fds(control, MAX_PACKET, 2)
        if not data:
            return
        client, channel = (socket.socket(fileno=fd) for fd in fds)
        channel.setblocking(True)
        given = msgspec.json.decode(data, type=Handover)
        connection = InterceptedConnection(given, channel, values, trust)
        threading.Thread(target=connection.serve, args=(client,), daemon=True).start()


if __name__ == "__main__":
    main()
