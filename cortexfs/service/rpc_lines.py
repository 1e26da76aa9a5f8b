"""Split a JSON-RPC client's input into lines, and refuse those that are too long or too deep.

The libraries for MCP and ACP would buffer a line of any length, and recurse into any depth.
"""

import re
from typing import NamedTuple

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import FRAME_BYTES, too_large

INVALID_REQUEST = -32600
_EDGE_BYTES = 256
_ID = rb'"id"\s*:\s*(-?[0-9]{1,18}|"[ !#-\[\]-~]{0,100}")\s*'
_OTHER = rb'\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*'
_ID_AT_START = re.compile(rb"\s*\{(?:%s,)*\s*%s[,}]" % (_OTHER, _ID))
_ID_AT_END = re.compile(rb",\s*%s(?:,%s)*\}\s*\Z" % (_ID, _OTHER))


class Refusal(NamedTuple):
    """A line that is not passed on, and the id of its request if that could be found."""

    id: int | str | None
    error: CtxError

    def reply(self) -> dict[str, object]:
        details = {"code": self.error.code}
        error = {"code": INVALID_REQUEST, "message": self.error.cause, "data": details}
        return {"jsonrpc": "2.0", "id": self.id, "error": error}


def _id_in(start: bytes, end: bytes) -> int | str | None:
    if not (found := _ID_AT_START.match(start) or _ID_AT_END.search(end)):
        return None
    return found[1][1:-1].decode() if found[1].startswith(b'"') else int(found[1])


def _checked(line: bytes) -> bytes | Refusal:
    try:
        frames.parse(line, "the message")
    except CtxError as error:
        if error.code == "EMSGSIZE":  # The library has its own answer to any other fault.
            return Refusal(_id_in(line[:_EDGE_BYTES], line[-_EDGE_BYTES:]), error)
    return line


class RpcLines:
    """Takes one connection's input in pieces. It never holds much more than `limit` bytes."""

    def __init__(self, limit: int = FRAME_BYTES) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._start: bytes | None = None
        """The start of a line that is too long. The buffer then has only that line's end."""

    def _add(self, piece: bytes) -> None:
        self._buffer += piece
        if self._start is None and len(self._buffer) > self._limit:
            self._start = bytes(self._buffer[:_EDGE_BYTES])
        if self._start is not None:
            self._buffer = self._buffer[-_EDGE_BYTES:]

    def _end_line(self) -> bytes | Refusal:
        line, start = bytes(self._buffer), self._start
        self._buffer, self._start = bytearray(), None
        if start is None:
            return _checked(line + b"\n")
        return Refusal(_id_in(start, line), too_large("the message", self._limit))

    def feed(self, data: bytes) -> list[bytes | Refusal]:
        """Return the lines that `data` completes. Empty data is the end of the input."""
        if not data:
            return [self._end_line()] if self._buffer else []
        *ends, rest = data.split(b"\n")
        lines = []
        for end in ends:
            self._add(end)
            lines.append(self._end_line())
        self._add(rest)
        return lines
