"""A reply while it arrives: what the decoders of all dialects share."""

import json
import re
from abc import ABC, abstractmethod
from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Delta, ReasoningDelta, Usage
from cortexfs.abi.messages import Call, Message, Opaque, Request, make_ids_unique, new_call_id
from cortexfs.models import failures
from cortexfs.models.drivers.history import ToolNames
from cortexfs.models.protocol import Progress, Reply, Stop
from cortexfs.models.sse import SseEvent, SseParser

_SPACE = re.compile(r"\s*")
_HEARTBEATS = ("ping", "keepalive", "keep-alive", "heartbeat")


def count(value: Any) -> int | None:
    """A number of tokens. Anything else is unknown."""
    if isinstance(value, str) and value.isdecimal():
        value = int(value[:18])
    is_count = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15
    return int(value) if is_count else None


def mended(text: str) -> str:
    """`text` with the halves of surrogate pairs joined, and lone halves replaced."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def json_values(text: str) -> list[Any]:
    """Values that follow one another, read leniently: raw newlines in strings, half surrogates."""
    decoder, values, at = json.JSONDecoder(strict=False), [], 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        value, at = decoder.raw_decode(text, at)
        values.append(value)
    return values


def parse_arguments(text: str) -> dict[str, Any] | str:
    """No arguments mean an empty object. Broken ones stay text, so that the call is not run."""
    text = mended(text)
    try:
        values = [value for value in json_values(text) if value not in ({}, None, "")] or [{}]
        # Servers are known to send the object twice, and to encode it twice.
        if all(value == values[0] for value in values):
            inner = values[0] if isinstance(values[0], str) else json.dumps(values[0])
            return frames.parse_object(inner, "the arguments")
    except (ValueError, RecursionError, CtxError):
        pass
    return text


class TextBuffer:
    """Text that grows by small pieces, kept in one buffer."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._half = ""

    def add(self, piece: str) -> str:
        """Returns what of it can be shown: a character may be split between two pieces."""
        piece, self._half = self._half + piece, ""
        if "\ud800" <= piece[-1:] <= "\udbff":
            piece, self._half = piece[:-1], piece[-1]
        piece = mended(piece)
        self._data += piece.encode()
        return piece

    def __len__(self) -> int:
        return len(self._data)

    def since(self, start: int = 0, end: int | None = None) -> str:
        return self._data[start:end].decode()


class ReplyBuilder(ABC):
    def __init__(self, request: Request) -> None:
        self.text, self.reasoning = TextBuffer(), TextBuffer()
        self.usage = Usage(None, None)
        self.stop: Stop | None = None
        """Set once the answer is whole."""
        self.reason = ""
        self.ended = False
        """Set once nothing more can follow."""
        self._names = ToolNames(request.tools)
        self._parser = SseParser()
        self._progress: list[Progress] = []
        self._failure: Exception | None = None

    @abstractmethod
    def take(self, event: dict[str, Any], name: str) -> None:
        """Apply one event, or a whole reply from a server that does not stream."""

    @abstractmethod
    def parts(self) -> tuple[list[Call], Opaque | None]: ...

    def done(self) -> None:
        """The server said `[DONE]`."""
        self.ended = True

    def say(self, piece: str | None) -> None:
        if piece and (shown := self.text.add(piece)):
            self._progress.append(Delta(shown))

    def think(self, piece: str | None) -> None:
        if piece and (shown := self.reasoning.add(piece)):
            self._progress.append(ReasoningDelta(shown))

    def end(self, reason: str, stops: dict[str, Stop], otherwise: Stop) -> None:
        self.stop, self.reason = stops.get(reason.lower(), otherwise), reason

    def call(self, call_id: Any, name: str, arguments: Any) -> Call:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call_id = mended(str(call_id or new_call_id()))
        return Call(call_id, self._names.ours(mended(name)), parse_arguments(text))

    def feed(self, chunk: bytes) -> list[Progress]:
        """An empty chunk is the end. A failure waits for `finish`, so no text before it is lost."""
        try:
            for event in self._parser.feed(chunk) if chunk else self._parser.finish():
                if not self.ended:
                    self._dispatch(event, last=not chunk)
        except CtxError as error:
            self._failure, self.ended = error, True
        except (TypeError, AttributeError, LookupError, ValueError, RecursionError):
            self._failure, self.ended = failures.foreign("an event of another shape"), True
        progress, self._progress = self._progress, []
        return progress

    def _dispatch(self, event: SseEvent, last: bool) -> None:
        data = event.data.strip()
        if data == b"[DONE]":
            return self.done()
        if event.name in _HEARTBEATS or data.decode("latin-1") in _HEARTBEATS:
            return None
        try:
            values = [frames.parse(data, "an event")]
        except CtxError:
            try:
                values = json_values(data.decode(errors="replace"))
            except ValueError:
                if event.name == "error":
                    raise failures.reported(data.decode(errors="replace")) from None
                if last and data.startswith((b"{", b"[")):
                    return None  # The stream was cut inside this event.
                raise failures.foreign(failures.describe(data)) from None
        for value in values:
            for one in value if isinstance(value, list) else [value]:
                if event.name == "error" or (one and failures.is_error(one)):
                    raise failures.reported(one)
                if one:
                    self.take(one, event.name)
        return None

    def finish(self) -> Reply:
        """Raises unless the stream came to its proper end."""
        if self._failure:
            raise self._failure
        if self.stop is None:
            raise failures.cut_short()
        calls, opaque = self.parts()
        make_ids_unique(calls, set())
        message = Message("assistant", self.text.since(), tool_calls=calls, opaque=opaque)
        return Reply(message, self.usage, self.stop, "" if self.stop == "end" else self.reason)
