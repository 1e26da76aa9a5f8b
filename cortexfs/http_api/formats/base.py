"""What the translations of all API formats share."""

import base64
import os
import re
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

import msgspec

from cortexfs.abi import frames, lines
from cortexfs.abi.controls import MODEL_OPTIONS
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Delta, ReasoningDelta
from cortexfs.abi.messages import (
    PDF,
    Call,
    Function,
    Image,
    Message,
    Request,
    ToolChoice,
    image_type,
)
from cortexfs.abi.text import decode
from cortexfs.http_api.error_responses import HttpError
from cortexfs.http_api.formats.defined_tools import CUSTOM_SCHEMA
from cortexfs.models.protocol import Reply

T = TypeVar("T")
Json = dict[str, Any]

# Marks the reasoning that a translation wrote, which no provider would accept back.
OUR_MARK = "cortexfs"
# What means nothing to another model, in content that it is given as text.
_UNREADABLE = re.compile(r"encrypted_\w+|signature|fingerprint|data|cache_control|(\w+_)?id|status")
_BASE64 = re.compile(r"(data:[^,]{0,99},)?[A-Za-z0-9+/=]{400,}")
_MAX_NOTE = 20_000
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


def custom_input(call: Call) -> str:
    given = call.arguments.get("input") if isinstance(call.arguments, dict) else None
    return given if isinstance(given, str) else arguments_text(call)


def _readable(value: Any) -> Any:
    if isinstance(value, dict):
        kept = (key for key in value if value[key] is not None and not _UNREADABLE.fullmatch(key))
        return {key: _readable(value[key]) for key in kept}
    if isinstance(value, list):
        return list(map(_readable, value))
    return "…" if isinstance(value, str) and _BASE64.fullmatch(value) else value


def as_note(content: Json) -> str:
    """Return a line of text for content that only the client's own format has a place for."""
    fields = _readable(content)
    kind = str(fields.pop("type", "content"))[:100]
    if not fields:
        return f"[{kind}: left out, since this model cannot read it]"
    text = frames.dumps(fields)
    return f"[{kind}: {text[:_MAX_NOTE]}{'…' if len(text) > _MAX_NOTE else ''}]"


class Translation(ABC):
    """Reads one client's request as a neutral one, and writes the answer in the client's format.

    The routes make one for each request. What the neutral request cannot carry goes to `problem`
    and is not raised, because a provider that speaks the client's format gets the body as it is.
    Nothing in the history is such a problem, since the client would send it in every later request.
    """

    DRIVER: ClassVar[str]

    def __init__(self, body: Json) -> None:
        self.body = body
        self.is_stream = field(body, "stream", bool, False)
        self.allows_parallel_calls = body.get("parallel_tool_calls") is not False
        self.model = ""
        """The id of the model that answers."""
        self.problem = ""
        self._missing_tools: list[str] = []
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

    def keep_alive(self, *, is_native: bool) -> bytes:
        """Return what fills a silence. `is_native` is set once the provider's own events pass."""
        return b": waiting\n\n"

    def read(self) -> Request:
        try:
            self._read()
            self._settle_tools()
            if not self.request.messages:
                raise invalid("it has no message")
        except CtxError as error:
            self.problem = self.problem or error.cause
        return self.request

    def _settle_tools(self) -> None:
        """Tell the model of the tools that it lacks, unless the request is for nothing else."""
        request = self.request
        request.tools = list({tool.name: tool for tool in request.tools}.values())
        if missing := ", ".join(dict.fromkeys(self._missing_tools)):
            chosen = request.tool_choice.name if request.tool_choice else ""
            if not request.tools or (chosen and all(t.name != chosen for t in request.tools)):
                self._cannot_carry(f"a tool of the type {missing}")
            request.system += f"\n\n[These tools are not available with this model: {missing}.]"

    def _allow_only(self, mode: Any, names: list[str]) -> None:
        self.request.tools = [tool for tool in self.request.tools if tool.name in names]
        if mode == "required":
            self.request.tool_choice = ToolChoice("required")

    def _set_effort(self, effort: Any) -> None:
        """An effort is a hint, and clients have levels that no other vendor knows."""
        with suppress(CtxError):
            self._set_option("effort", effort)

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

    def _add_function(self, name: str, tool: Json, schema_key: str) -> None:
        description = field(tool, "description", str, "")
        self.request.tools.append(Function(name, description, field(tool, schema_key, dict, {})))

    def _add_custom_tool(self, name: str, tool: Json) -> None:
        text, form = field(tool, "description", str, ""), field(tool, "format", dict, {})
        if grammar := field(form, "grammar", dict, form).get("definition"):
            text += f"\n\n`input` must follow this grammar:\n{grammar}"
        self.request.tools.append(Function(name, text, CUSTOM_SCHEMA))

    def _set_format(self, kind: str, holder: Json) -> None:
        """Apply a format for the answer. `holder` has the schema."""
        if kind == "json_schema":
            self.request.schema = field(holder, "schema", dict, {})
        elif kind == "json_object":
            self.request.system += "\n\nAnswer with one JSON object, and nothing else."
        elif kind != "text":
            self._cannot_carry(f"the answer format {kind}")


def attach(message: Message, source: str, content: Json) -> None:
    """Add a file that is given in base64 or as a data URL. Else add a note on its `content`."""
    head, _, encoded = source.rpartition(",")
    data = b""
    if ":" not in source or head.startswith("data:"):
        with suppress(ValueError):
            data = base64.b64decode(encoded)
    if media_type := PDF if data.startswith(b"%PDF-") else image_type(data):
        message.images.append(Image(media_type, data))
    elif data and b"\0" not in data:
        add_text(message, f"<file>\n{decode(data)}\n</file>")
    else:
        add_text(message, f"[This model cannot be given the following.] {as_note(content)}")


def add_text(message: Message, text: str) -> None:
    if message.content and text:
        message.content += "\n\n"
    message.content += text
