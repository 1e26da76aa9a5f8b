"""Parse server-sent events from bytes that arrive in chunks of any size.

Data that is not framed as an event (a whole JSON reply, a bare error, a web page) is returned as
one last event, because servers and proxies send all of those with status 200.
"""

import re
from typing import NamedTuple

import msgspec

from cortexfs.abi.limits import FRAME_BYTES, too_large

_LINE_END = re.compile(rb"\r\n|\n|\r")


class SseEvent(NamedTuple):
    """One event. Its name is empty if the server gave none."""

    name: str
    data: bytes


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


class SseParser:
    """An incremental parser for one response. It does no I/O."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_cr = False
        self._name = ""
        self._data: list[bytes] = []
        self._size = 0
        self.is_framed = False
        self._unframed = bytearray()
        self._events: list[SseEvent] = []

    def feed(self, chunk: bytes) -> list[SseEvent]:
        """Return the events that this chunk completes."""
        if chunk:
            split_crlf = self._after_cr and chunk.startswith(b"\n")
            self._after_cr = chunk.endswith(b"\r")
            if split_crlf:
                chunk = chunk[1:]
        *complete, rest = _LINE_END.split(chunk) if b"\r" in chunk else chunk.split(b"\n")
        if complete:
            complete[0] = bytes(self._line + complete[0]).removeprefix(b"\xef\xbb\xbf")
            self._line.clear()
        for line in complete:
            self._parse_line(line)
        self._line += rest
        if self._size + len(self._line) + len(self._unframed) > FRAME_BYTES:
            raise too_large("an event from the provider", FRAME_BYTES)
        events, self._events = self._events, []
        return events

    def finish(self) -> list[SseEvent]:
        """Return the remaining events, in case the stream ended without a blank line."""
        self._after_cr = False
        events = self.feed(b"\n\n")
        return [*events, SseEvent("", bytes(self._unframed))] if self._unframed.strip() else events

    def _dispatch(self) -> None:
        if (data := b"\n".join(self._data)).strip():
            self._events.append(SseEvent(self._name, data))
        self._name, self._data, self._size = "", [], 0

    def _parse_line(self, line: bytes) -> None:
        if not line:
            return self._dispatch()
        field, _, value = line.partition(b":")
        if field in (b"data", b"event", b"error"):
            if not self.is_framed:
                self.is_framed = True
                self._unframed.clear()
            # Some servers leave out the blank line between events.
            follows = field == b"data" or self._name
            if follows and len(self._data) == 1 and _is_json(self._data[0]):
                self._dispatch()
            if field == b"event":
                self._name = value.strip().decode(errors="replace")
                return None
            self._name = "error" if field == b"error" else self._name
            self._data.append(value.removeprefix(b" "))
            self._size += len(value) + 1
        elif field not in (b"", b"id", b"retry") and (
            self._unframed or not self.is_framed or line.startswith((b"{", b"[", b"<"))
        ):
            self._unframed += line + b"\n"
        return None
