"""What the translations of all API formats share."""

import base64
import binascii
import os
import time
from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeVar

import msgspec

from cortexfs.abi import frames, lines
from cortexfs.abi.controls import MODEL_OPTIONS
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Delta, ReasoningDelta
from cortexfs.abi.messages import Call, Function, Image, Message, Request, image_type
from cortexfs.http_api.error_responses import HttpError
from cortexfs.models.protocol import Reply

T = TypeVar("T")
Json = dict[str, Any]

# Marks the reasoning that a translation wrote, which no provider would accept back.
OUR_MARK = "cortexfs"
_KINDS = {str: "a string", dict: "an object", list: "a list", bool: "true or false"}


def field(holder: Json, key: str, kind: type[T], default: T | None = None) -> T:
    """Return a field of that type. Null counts as absent, which is an error without a default."""
    value = default if holder.get(key) is None else holder[key]
    if not isinstance(value, kind):
        raise invalid(f"`{key}` " + ("is missing" if value is None else f"must be {_KINDS[kind]}"))
    return value


def objects(holder: Json, key: str) -> list[Json]:
    """Return a field that is a list of objects. A string stands for one text part."""
    value = holder.get(key) or []
    if isinstance(value, str):
        return [{"type": "text", "text": value}]
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise invalid(f"`{key}` must be a list of objects")
    return value


def sse(data: Json | bytes, name: str = "") -> bytes:
    """Encode one server-sent event."""
    text = data if isinstance(data, bytes) else msgspec.json.encode(data)
    head = f"event: {name}\n".encode() if name else b""
    return b"%sdata: %s\n\n" % (head, text.replace(b"\n", b"\ndata: "))


def arguments_text(call: Call) -> str:
    return call.arguments if isinstance(call.arguments, str) else frames.dumps(call.arguments)


class Translation(ABC):
    """Reads one client's request as a neutral one, and writes the answer in the client's format.

    The routes make one for each request. What the neutral request cannot carry goes to `problem`
    and is not raised, because a provider that speaks the client's format gets the body as it is.
    """

    DRIVER: ClassVar[str]
    KEEP_ALIVE: ClassVar[bytes] = b": waiting\n\n"

    def __init__(self, body: Json) -> None:
        self.body = body
        self.is_stream = field(body, "stream", bool, False)
        self.allows_parallel_calls = body.get("parallel_tool_calls") is not False
        self.problem = ""
        self.request = Request([])
        self.id = os.urandom(12).hex()
        self.created = int(time.time())

    @abstractmethod
    def _read(self) -> None:
        """Fill in `request` from the body."""

    @abstractmethod
    def add(self, event: Delta | ReasoningDelta) -> bytes:
        """Take a piece of the answer, and return its events if the client wants a stream."""

    @abstractmethod
    def finish(self, reply: Reply) -> bytes:
        """Return the events that end the stream."""

    @abstractmethod
    def fail(self, error: HttpError) -> bytes:
        """Return the event that ends a stream with an error."""

    @abstractmethod
    def whole(self, reply: Reply) -> Json:
        """Return the answer for a client that wants no stream."""

    def read(self) -> Request:
        try:
            self._read()
            if not self.request.messages:
                raise invalid("it has no message")
        except CtxError as error:
            self.problem = self.problem or error.cause
        return self.request

    def _cannot_carry(self, what: str) -> None:
        self.problem = self.problem or f"it has {what[:100]}"

    def _refuse_fields(self, *keys: str) -> None:
        for key in keys:
            if self.body.get(key):
                self._cannot_carry(f"the field `{key}`")

    def _set_option(self, option: str, value: Any) -> None:
        if value is not None:
            self.request.options.update([lines.setting(f"{option}={value}", MODEL_OPTIONS)])

    def _set_stops(self, given: Any) -> None:
        if given:
            stops = [given] if isinstance(given, str) else given
            self.request.options["stop"] = frames.convert(stops, list[str], "the stop sequences")

    def _add_system(self, text: str) -> None:
        """Add an instruction. One that follows other messages keeps its place among them."""
        if self.request.messages:
            self.request.messages.append(Message("system", text))
        elif text:
            if self.request.system:
                self.request.system += "\n\n"
            self.request.system += text

    def _add_function(self, tool: Json, schema_key: str, prefix: str = "") -> None:
        name, description = prefix + field(tool, "name", str), field(tool, "description", str, "")
        self.request.tools.append(Function(name, description, field(tool, schema_key, dict, {})))

    def _set_format(self, kind: str, holder: Json) -> None:
        """Apply a format for the answer. `holder` has the schema."""
        if kind == "json_schema":
            self.request.schema = field(holder, "schema", dict, {})
        elif kind == "json_object":
            self.request.system += "\n\nAnswer with one JSON object, and nothing else."
        elif kind != "text":
            self._cannot_carry(f"the answer format {kind}")

    def _add_image(self, message: Message, source: str) -> None:
        """Add an image that is given in base64, or as a data URL."""
        head, _, data = source.rpartition(",")
        if ":" in source and not head.startswith("data:"):
            return self._cannot_carry("an image that is given by its address, and not as data")
        try:
            content = base64.b64decode(data)
        except (binascii.Error, ValueError):
            content = b""
        if not (media_type := image_type(content)):
            return self._cannot_carry("an image that is not a PNG, JPEG, GIF or WebP in base64")
        return message.images.append(Image(media_type, content))


def add_text(message: Message, text: str) -> None:
    if message.content and text:
        message.content += "\n\n"
    message.content += text
