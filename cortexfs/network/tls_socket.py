"""TLS over a blocking socket, with one system call for many records.

`ssl.SSLSocket` makes two for each record that it reads and one for each that it writes, which
halves the speed of a proxy.
"""

import socket
import ssl
from typing import cast

from cortexfs.abi.limits import MIB

_BLOCK = MIB


class TlsSocket:
    """Has the methods of a socket that the secret proxy uses. It does not own the socket."""

    def __init__(
        self, raw: socket.socket, context: ssl.SSLContext, host: str | None, received: bytes = b""
    ) -> None:
        """Shake hands: as a client of `host`, or without one as a server."""
        self._raw, self._incoming, self._outgoing = raw, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, host is None, host)
        self._incoming.write(received)
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                self._flush()
                self._fill()
            finally:
                self._flush()

    def _flush(self) -> None:
        if self._outgoing.pending:
            self._raw.sendall(self._outgoing.read())

    def _fill(self) -> None:
        if data := self._raw.recv(_BLOCK):
            self._incoming.write(data)
        else:
            self._incoming.write_eof()

    def has_unread(self) -> bool:
        return bool(self._incoming.pending or self._tls.pending())

    def recv_into(self, buffer: memoryview) -> int:
        filled, size = 0, len(buffer)
        while filled < size:
            try:
                count = cast(int, self._tls.read(size - filled, buffer[filled:]))
            except ssl.SSLWantReadError:
                if filled:
                    break
                self._flush()
                self._fill()
                continue
            except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
                break  # Many servers end without saying so. HTTP's framing shows a cut.
            if not count:
                break
            filled += count
        return filled

    def recv(self, size: int) -> bytes:
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self.recv_into(buffer)])

    def sendall(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        while view:
            view = view[self._tls.write(view) :]
        self._flush()
