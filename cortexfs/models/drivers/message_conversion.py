"""Convert a session's history, whichever models wrote it, to a form that every provider accepts.

Signed or encrypted reasoning is sent back only to the model that produced it. If that model rejects
it, the request is sent once more without it.
"""

import base64
import re
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from cortexfs.abi import controls
from cortexfs.abi.messages import Call, Function, Image, Message, Request
from cortexfs.abi.names import fnv1a

_SAFE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_SAFE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
# Anthropic and Google reject a turn without content, so this text fills it.
EMPTY = "(empty)"


class ToolNames:
    """Maps our tool names to names that every provider accepts, and back.

    The mapping depends only on the declared tools, so a request's prefix stays stable.
    """

    def __init__(self, declared: Iterable[Function]) -> None:
        self._internal: dict[str, str] = {}
        self._external: dict[str, str] = {}
        for tool in sorted(declared, key=lambda tool: not _SAFE_NAME.fullmatch(tool.name)):
            self.external(tool.name)

    def external(self, name: str) -> str:
        if name not in self._external:
            safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
            if safe in self._internal or not _SAFE_NAME.fullmatch(safe):
                safe = f"{'' if safe[:1].isalpha() else 't'}{safe[:54]}_{fnv1a(name)[:8]}"
            self._external[name], self._internal[safe] = safe, name
        return self._external[name]

    def internal(self, name: str) -> str:
        return self._internal.get(name, name)


def _safe_id(call_id: str) -> str:
    return call_id if _SAFE_ID.fullmatch(call_id) else f"call_{fnv1a(call_id)}"


def _portable(call: Call, names: ToolNames) -> Call:
    given = call.arguments
    arguments = given if isinstance(given, dict) else {"invalid_json": given}
    return Call(_safe_id(call.id), names.external(call.name), arguments)


def portable(request: Request) -> tuple[list[Message], list[Function]]:
    """Return the messages and tools with safe names and ids, and with objects as all arguments."""
    names = ToolNames(request.tools)
    tools = [
        Function(names.external(tool.name), tool.description, {"type": "object"} | tool.parameters)
        for tool in request.tools
    ]
    messages = []
    for message in request.messages:
        if message.role == "tool":
            messages.append(replace(message, tool_call_id=_safe_id(message.tool_call_id)))
        elif message.role != "assistant":
            messages.append(replace(message, role="user"))
        elif message.tool_calls or message.content.strip():
            calls = [_portable(call, names) for call in message.tool_calls]
            messages.append(replace(message, tool_calls=calls))
    return messages, tools


def chosen_tool(request: Request) -> str:
    """Return the provider's name for the tool that the model must call, or ""."""
    name = request.tool_choice.name if request.tool_choice else ""
    return name and ToolNames(request.tools).external(name)


def stop_sequences(request: Request) -> list[str]:
    """Return the `stop` option as a list. A user gives a text, and the HTTP front a list."""
    stop = request.options.get("stop") or []
    return controls.stop_sequences(stop) if isinstance(stop, str) else [*filter(None, stop)]


def with_paired_results(messages: list[Message]) -> list[Message]:
    """Give each call a unique id, and one result right after its message, as providers require.

    Another program's history may have a call that was interrupted, or a result that came late,
    twice, or for a call that a compaction has removed. Such a result becomes the user's text.
    """
    paired: list[Message] = []
    waiting: dict[str, int] = {}  # Where each open call's result belongs.
    used: set[str] = set()
    for message in messages:
        if message.role == "tool" and message.tool_call_id in waiting:
            place = waiting.pop(message.tool_call_id)
            paired[place] = replace(message, tool_call_id=paired[place].tool_call_id)
        elif message.role == "tool":
            text = f"[A result of the call {message.tool_call_id}:]\n{message.content}"
            paired.append(Message("user", text, message.images))
        else:
            if message.role == "assistant":
                waiting.clear()  # To move a result across a reply would rewrite the past.
            paired.append(copy := replace(message, tool_calls=[]))
            for call in message.tool_calls:
                call_id = f"call_{len(paired)}_again" if call.id in used else call.id
                used.add(call_id)
                copy.tool_calls.append(replace(call, id=call_id))
                waiting[call.id] = len(paired)
                paired.append(Message("tool", "[No result has come yet.]", tool_call_id=call_id))
    return paired


def images_after_results(messages: list[Message]) -> list[Message]:
    """Move tool results' images to a user message after them, for APIs with text-only results."""
    moved: list[Message] = []
    images: list[Image] = []
    for index, message in enumerate(messages, 1):
        moved.append(message)
        if message.role == "tool":
            images += message.images
            if images and (index == len(messages) or messages[index].role != "tool"):
                moved.append(Message("user", "The images of the results above:", images))
                images = []
    return moved


def between_user_turns(messages: list[Message]) -> list[Message]:
    """Make the history start and end with a user message, for APIs that require it."""
    if not messages or messages[0].role == "assistant":
        messages = [Message("user", EMPTY), *messages]
    if messages[-1].role == "assistant":
        messages = [*messages, Message("user", "Continue.")]
    return messages


def add_turn(turns: list[dict[str, Any]], role: str, key: str, parts: list[Any]) -> None:
    """Append a turn, or extend the last one if it has the same role, since roles must alternate."""
    if turns and turns[-1]["role"] == role:
        turns[-1][key] += parts
    else:
        turns.append({"role": role, key: parts})


def base64_of(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64_of(image)}"
