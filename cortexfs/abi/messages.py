"""The provider-neutral request that drivers translate, and the messages that sessions store."""

import os
from typing import Any, Literal

from msgspec import Struct

from cortexfs.abi import frames, tokens
from cortexfs.abi.text import encoding_warning

# Providers charge by an image's size; this is about what a screenshot costs.
_IMAGE_TOKENS = 1200
_MESSAGE_TOKENS = 4
PDF = "application/pdf"
_IMAGE_TYPES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


class Image(Struct):
    """An image in a message or a tool result, or a PDF that the user has attached."""

    media_type: str
    data: bytes


def attachment_warning(data: bytes, name: str) -> str:
    """Return the warning for a file that is attached as text and is not UTF-8, or ""."""
    if data.startswith(b"%PDF-") or image_type(data) or b"\0" in data:
        return ""
    return encoding_warning(data, name)


def image_type(data: bytes) -> str:
    """Return the media type of an image that every provider accepts, or "" for other data."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for magic, kind in _IMAGE_TYPES.items() if data.startswith(magic)), "")


class Call(Struct):
    """A tool call in an assistant message."""

    id: str
    name: str
    arguments: dict[str, Any] | str
    """Text if the model did not write a JSON object. Such a call is never run."""


def new_call_id() -> str:
    return f"call_{os.urandom(8).hex()}"


def make_ids_unique(calls: list[Call], used: set[str]) -> None:
    """Give a new id to each call whose id is in `used` or belongs to an earlier call."""
    for call in calls:
        if call.id in used:
            call.id = new_call_id()
        used.add(call.id)


class Opaque(Struct):
    """A model's reasoning state. It is sent back unchanged to that model, and to no other."""

    model: str
    data: Any


class Message(Struct, omit_defaults=True):
    """One message of a conversation."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    images: list[Image] = []
    tool_calls: list[Call] = []
    tool_call_id: str = ""
    name: str = ""
    is_error: bool = False
    opaque: Opaque | None = None
    run: str = ""
    time: str = ""

    def tokens(self) -> int:
        calls = frames.dumps(self.tool_calls) if self.tool_calls else ""
        images = _IMAGE_TOKENS * len(self.images)
        return _MESSAGE_TOKENS + tokens.estimate(self.content + calls) + images


class Function(Struct):
    """A tool as it is described to a model."""

    name: str
    description: str
    parameters: dict[str, Any]

    def tokens(self) -> int:
        return tokens.estimate(frames.dumps(self))


class ToolChoice(Struct):
    """Forbids tool calls, or requires one: of the tool `name`, if that is given."""

    mode: Literal["none", "required"]
    name: str = ""


class NativeRequest(Struct):
    """A request as a client of the HTTP front wrote it, for a provider with the same `driver`."""

    driver: str
    body: dict[str, Any]
    headers: dict[str, str]
    problem: str = ""
    """Why the neutral request is no full translation of it, if it is not."""
    allows_parallel_calls: bool = True


class Request(Struct, omit_defaults=True):
    """The input of one model call."""

    messages: list[Message]
    system: str = ""
    tools: list[Function] = []
    options: dict[str, Any] = {}
    """Overrides for the settings in the model's `default` file."""
    schema: dict[str, Any] | None = None
    tool_choice: ToolChoice | None = None
    native: NativeRequest | None = None

    def tokens(self) -> int:
        parts: list[Message | Function] = [*self.messages, *self.tools]
        return tokens.estimate(self.system) + sum(part.tokens() for part in parts)

    def is_worth_caching(self) -> bool:
        """Whether a later request is likely to have the same prefix, so that caching it pays."""
        return bool(self.system or self.tools or len(self.messages) > 1)
