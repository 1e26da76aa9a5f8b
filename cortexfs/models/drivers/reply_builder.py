"""Build a reply from a streamed response. The decoders of all drivers share this code."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Delta, ReasoningDelta, Usage
from cortexfs.abi.limits import KIB, MIB
from cortexfs.abi.messages import Call, Message, Opaque, Request, make_ids_unique, new_call_id
from cortexfs.models import failures
from cortexfs.models.drivers.message_conversion import ToolNames
from cortexfs.models.protocol import Progress, Reply, Stop
from cortexfs.models.sse import SseEvent, SseParser

# This is about a million tokens, several times what any model writes in one answer.
_MAX_ANSWER_BYTES = 4 * MIB
# Large events also carry what is not the answer itself, such as its repetition or a signature.
_LARGE_EVENT_BYTES, _MAX_LARGE_EVENTS_BYTES = 4 * KIB, 32 * MIB
_BLOCK_BYTES = 256
_SPACE = re.compile(r"\s*")
_HEARTBEATS = ("ping", "keepalive", "keep-alive", "heartbeat")


def token_count(value: Any) -> int | None:
    """Return `value` as a number of tokens, or None if it is not a plausible one."""
    if isinstance(value, str) and value.isdecimal():
        value = int(value[:18])
    is_count = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15
    return int(value) if is_count else None


def tier_of(value: Any) -> str:
    """Return a reply's service tier if it changes the price, and otherwise ""."""
    return value if value in ("fast", "priority", "flex", "batch") else ""


def fix_surrogates(text: str) -> str:
    """Join the halves of surrogate pairs, and replace any half that has no partner."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def json_values(text: str) -> list[Any]:
    """Parse consecutive JSON values, allowing raw newlines and lone surrogates in strings."""
    decoder, values, at = json.JSONDecoder(strict=False), [], 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        value, at = decoder.raw_decode(text, at)
        values.append(value)
    return values


def parse_arguments(text: str) -> dict[str, Any] | str:
    """Parse a tool call's arguments. Invalid ones are returned as text, so the call is not run."""
    text = fix_surrogates(text)
    try:
        values = [value for value in json_values(text) if value not in ({}, None, "")] or [{}]
        # Some servers send the object twice, and some encode it twice.
        if all(value == values[0] for value in values):
            inner = values[0] if isinstance(values[0], str) else json.dumps(values[0])
            return frames.parse_object(inner, "the arguments")
    except (ValueError, RecursionError, CtxError):
        pass
    return text


class TextBuffer:
    """Accumulates streamed text. Its length and offsets are in UTF-8 bytes."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._half = ""

    def add(self, piece: str) -> str:
        """Append a piece, and return what can be shown now. Half a surrogate pair is held back."""
        piece, self._half = self._half + piece, ""
        if "\ud800" <= piece[-1:] <= "\udbff":
            piece, self._half = piece[:-1], piece[-1]
        piece = fix_surrogates(piece)
        self._data += piece.encode()
        return piece

    def __len__(self) -> int:
        return len(self._data)

    def value(self, start: int = 0, end: int | None = None) -> str:
        return self._data[start:end].decode()


class ReplyBuilder(ABC):
    """Turns the bytes of one response into progress events and, at the end, a `Reply`.

    `Upstream` gets one from the driver for each attempt, passes every chunk to `feed`, and then
    calls `finish`. Each driver's subclass interprets the events of its own API format.
    """

    def __init__(self, request: Request) -> None:
        self.text, self.reasoning = TextBuffer(), TextBuffer()
        self.usage = Usage(None, None)
        self.stop: Stop | None = None
        """Set once the answer is complete."""
        self.reason = ""
        self.size = 0
        """About how many bytes of text, reasoning and tool calls have come."""
        self._large_events = 0
        self.ended = False
        """Set once nothing more can follow."""
        self.on_event: Callable[[SseEvent], None] = lambda event: None
        """Gets each event that was not an error."""
        self._names = ToolNames(request.tools)
        self._parser = SseParser()
        self._progress: list[Progress] = []
        self._failure: Exception | None = None

    @abstractmethod
    def handle_event(self, event: dict[str, Any], name: str) -> None:
        """Apply one event, or a whole reply from a server that does not stream."""

    @abstractmethod
    def calls_and_state(self) -> tuple[list[Call], Opaque | None]:
        """Return the tool calls, and any provider state to send back in later requests."""

    def provider_calls(self) -> list[Call]:
        """Return the calls of tools that the provider has run by itself."""
        return []

    @property
    def is_stream(self) -> bool:
        """Whether the response has come as events, and not as one JSON value."""
        return self._parser.is_framed

    def done(self) -> None:
        """Handle the server's `[DONE]` marker."""
        self.ended = True

    def count(self, size: int = _BLOCK_BYTES) -> None:
        """Count a piece of the answer, by default the start of a block. Raise at the limit."""
        self.size += size
        if self.size > _MAX_ANSWER_BYTES or self._large_events > _MAX_LARGE_EVENTS_BYTES:
            cause = f"sent an answer of more than the limit of {_MAX_ANSWER_BYTES // MIB} MiB"
            raise failures.ProviderFailure(
                "EOVERFLOW", cause, "set max_tokens, or check the server"
            )

    def add_text(self, piece: str | None) -> None:
        self.count(len(piece or ""))
        if piece and (shown := self.text.add(piece)):
            self._progress.append(Delta(shown))

    def add_reasoning(self, piece: str | None) -> None:
        self.count(len(piece or ""))
        if piece and (shown := self.reasoning.add(piece)):
            self._progress.append(ReasoningDelta(shown))

    def end(self, reason: str, stops: dict[str, Stop], otherwise: Stop) -> None:
        """Record the provider's stop reason, translated by `stops`."""
        self.stop, self.reason = stops.get(reason.lower(), otherwise), reason

    def call(self, call_id: Any, name: str, arguments: Any) -> Call:
        """Build a tool call, with our own name for the tool."""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call_id = fix_surrogates(str(call_id or new_call_id()))
        return Call(call_id, self._names.internal(fix_surrogates(name)), parse_arguments(text))

    def feed(self, chunk: bytes) -> list[Progress]:
        """Parse a chunk, and return its progress events. An empty chunk ends the stream.

        A failure is raised only by `finish`, so that the text before it is not lost.
        """
        try:
            for event in self._parser.feed(chunk) if chunk else self._parser.finish():
                if not self.ended:
                    self._dispatch(event, last=not chunk)
                    self.on_event(event)
        except CtxError as error:
            self._failure, self.ended = error, True
        except (TypeError, AttributeError, LookupError, ValueError, RecursionError):
            self._failure, self.ended = failures.wrong_format("a malformed event"), True
        progress, self._progress = self._progress, []
        return progress

    def _dispatch(self, event: SseEvent, last: bool) -> None:
        data = event.data.strip()
        if len(data) > _LARGE_EVENT_BYTES:
            self._large_events += len(data)
            self.count(0)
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
                    raise failures.from_stream(data.decode(errors="replace")) from None
                if last and data.startswith((b"{", b"[")):
                    return None  # The stream was cut inside this event.
                raise failures.wrong_format(failures.describe(data)) from None
        for value in values:
            for item in value if isinstance(value, list) else [value]:
                if event.name == "error" or (item and failures.is_error(item)):
                    raise failures.from_stream(item)
                if item:
                    self.handle_event(item, event.name)
        return None

    def finish(self) -> Reply:
        """Return the reply, or raise if the stream failed or ended early."""
        if self._failure:
            raise self._failure
        if self.stop is None:
            raise failures.truncated_stream()
        calls, opaque = self.calls_and_state()
        try:
            frames.line(opaque)
        except (
            UnicodeError
        ):  # Half a surrogate pair cannot be stored, and a repair would unsign it.
            opaque = None
        make_ids_unique(calls, set())
        message = Message("assistant", self.text.value(), tool_calls=calls, opaque=opaque)
        reason = "" if self.stop == "end" else self.reason
        return Reply(message, self.usage, self.stop, reason, self.provider_calls())
