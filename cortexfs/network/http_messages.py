"""The parts of HTTP that both proxies write."""

from collections.abc import Sequence

from cortexfs.abi.limits import KIB
from cortexfs.abi.text import one_line

MAX_HEAD_BYTES = 64 * KIB
_HOP_HEADERS = {b"connection", b"keep-alive", b"upgrade"}
_HOP_HEADERS |= {b"proxy-connection", b"proxy-authorization", b"proxy-authenticate"}


def end_to_end(
    headers: Sequence[tuple[bytes, bytes]], *dropped: bytes
) -> list[tuple[bytes, bytes]]:
    return [pair for pair in headers if pair[0].lower() not in {*_HOP_HEADERS, *dropped}]


def error_response(status: int, reason: str) -> bytes:
    """Few clients show the body, so the status line says it too."""
    line = one_line(reason, 400).encode("ascii", "replace")
    head = b"HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nConnection: close\r\n" % (status, line)
    return head + b"Content-Length: %d\r\n\r\n%s\n" % (len(line) + 1, line)
