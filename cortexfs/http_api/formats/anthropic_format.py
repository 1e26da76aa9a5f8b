"""Translate for a client that speaks Anthropic's Messages API."""

import re
from typing import Literal

from cortexfs.abi import frames
from cortexfs.abi.events import Delta, ReasoningDelta, Usage
from cortexfs.abi.messages import Call, Function, Message, ToolChoice
from cortexfs.http_api.error_responses import HttpError, error_body
from cortexfs.http_api.formats.base import (
    OUR_MARK,
    Json,
    Translation,
    add_text,
    as_note,
    attach,
    field,
    objects,
    sse,
)
from cortexfs.http_api.formats.defined_tools import DEFINED_TOOLS
from cortexfs.models.drivers.reply_builder import TextBuffer
from cortexfs.models.protocol import Reply

_ROLES: dict[str, Literal["user", "assistant", "system"]] = {
    "user": "user",
    "assistant": "assistant",
    "system": "system",
}
_STOP_REASONS = {"length": "max_tokens", "refusal": "refusal"}
# Claude Code starts its system prompt with a line for Anthropic's billing. It differs between
# requests, which would defeat any other provider's prompt cache.
_BILLING_LINE = "x-anthropic-billing-header:"


def _usage(usage: Usage) -> Json:
    read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    return {
        "input_tokens": max(0, (usage.input_tokens or 0) - read - written),
        "output_tokens": usage.output_tokens or 0,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }


def _tool_use(call: Call) -> Json:
    given = call.arguments
    arguments = given if isinstance(given, dict) else {"invalid_json": given}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _ending(reply: Reply) -> Json:
    reason = _STOP_REASONS.get(reply.stop, "tool_use" if reply.message.tool_calls else "end_turn")
    return {"stop_reason": reason, "stop_sequence": None}


def _event(kind: str, **fields: object) -> bytes:
    return sse({"type": kind, **fields}, kind)


class MessagesTranslation(Translation):
    """One request to /v1/messages. Reasoning is written only if the client asked for thinking."""

    DRIVER = "anthropic"

    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self._shows_reasoning = False
        self._reasoning = TextBuffer()
        self._index, self._open_block = -1, ""

    def _read(self) -> None:
        body = self.body
        for block in objects(body, "system"):
            if not (text := field(block, "text", str)).startswith(_BILLING_LINE):
                self._add_system(text)
        for tool in objects(body, "tools"):
            self._read_tool(tool)
        for message in objects(body, "messages"):
            self._read_message(message)
        choice = field(body, "tool_choice", dict, {})
        self.allows_parallel_calls = not choice.get("disable_parallel_tool_use")
        if choice.get("type") in ("any", "tool"):
            self.request.tool_choice = ToolChoice("required", field(choice, "name", str, ""))
        elif choice.get("type") == "none":
            self.request.tool_choice = ToolChoice("none")
        self._refuse_fields("container", "mcp_servers", "thread", "top_k")
        for option in ("temperature", "top_p", "max_tokens"):
            self._set_option(option, body.get(option))
        self._set_stops(body.get("stop_sequences"))
        output = field(body, "output_config", dict, {})
        self._set_effort(output.get("effort"))
        form = field(output, "format", dict, field(body, "output_format", dict, {}))
        self._set_format(field(form, "type", str, "text"), form)
        thinking = field(body, "thinking", dict, {})
        self._shows_reasoning = thinking.get("type", "disabled") != "disabled"

    def _read_tool(self, tool: Json) -> None:
        kind = re.sub(r"_\d{8}$", "", field(tool, "type", str, "custom"))
        if kind == "custom":
            self._add_function(field(tool, "name", str), tool, "input_schema")
        elif known := DEFINED_TOOLS.get(kind):
            name = field(tool, "name", str)
            self.request.tools.append(Function(name, known.description, known.parameters))
        elif not kind.startswith("tool_search"):  # Every deferred tool is declared at once.
            self._missing_tools.append(kind)

    def _change_tools(self, kind: str, tool: Json) -> str:
        """Apply a message's change to the tools, and return its text."""
        if definition := field(tool, "definition", dict, {}):
            self._read_tool(definition)
        name = (definition or tool).get("name") or tool.get("server_name")
        return (
            f"[The tool {name} is {'now' if kind == 'tool_addition' else 'no longer'} available.]"
        )

    def _read_document(self, message: Message, block: Json) -> None:
        source = field(block, "source", dict, {})
        for key in ("title", "context"):
            add_text(message, field(block, key, str, ""))
        if source.get("type") == "text":
            add_text(message, field(source, "data", str))
        elif source.get("type") == "content":
            for inner in objects(source, "content"):
                self._read_content(message, inner)
        else:
            attach(message, field(source, "data", str, ""), block)

    def _read_content(self, message: Message, block: Json) -> None:
        kind = field(block, "type", str)
        if kind == "text":
            add_text(message, field(block, "text", str))
        elif kind in ("image", "document"):
            self._read_document(message, block)
        elif kind == "tool_reference":
            add_text(message, f"[The tool {block.get('tool_name')} is now available.]")
        elif kind in ("tool_addition", "tool_removal"):
            add_text(message, self._change_tools(kind, field(block, "tool", dict, {})))
        elif kind == "compaction" and isinstance(block.get("content"), str):
            self.request.messages.clear()  # The summary stands for them.
            add_text(message, f"[A summary of the conversation so far:]\n{block['content']}")
        elif kind not in ("thinking", "redacted_thinking", "fallback"):
            add_text(message, as_note(block))

    def _read_message(self, given: Json) -> None:
        role = field(given, "role", str)
        message = Message(_ROLES.get(role, "user"), "")
        blocks, results = objects(given, "content"), []
        for block in blocks:
            if block.get("type") == "tool_use":
                name, arguments = field(block, "name", str), field(block, "input", dict, {})
                message.tool_calls.append(Call(field(block, "id", str), name, arguments))
            elif block.get("type") == "tool_result":
                result = Message("tool", "", tool_call_id=field(block, "tool_use_id", str))
                result.is_error = field(block, "is_error", bool, False)
                for inner in objects(block, "content"):
                    self._read_content(result, inner)
                results.append(result)
            else:
                self._read_content(message, block)
        is_needed = message.content or message.images or not results
        self.request.messages += [*results, message] if is_needed else results
        if any(block.get("signature") == OUR_MARK for block in blocks):
            kept = [block for block in blocks if block.get("signature") != OUR_MARK]
            given["content"] = kept or "(empty)"

    def keep_alive(self, *, is_native: bool) -> bytes:
        return _event("ping")

    def _message(self, content: list[Json], usage: Usage) -> Json:
        head = {"id": f"msg_{self.id}", "type": "message", "role": "assistant"}
        ending = {"stop_reason": None, "stop_sequence": None, "usage": _usage(usage)}
        return head | {"model": self.model, "content": content} | ending

    def _delta(self, kind: str, **fields: str) -> bytes:
        return _event("content_block_delta", index=self._index, delta={"type": kind, **fields})

    def _next_block(self, block: Json | None) -> bytes:
        """Open the message or close the open block, and then start `block`."""
        if self._index < 0:
            data = _event("message_start", message=self._message([], Usage(0, 0)))
        else:
            is_thinking = self._open_block == "thinking"
            data = self._delta("signature_delta", signature=OUR_MARK) if is_thinking else b""
            data += _event("content_block_stop", index=self._index)
        if block:
            self._index, self._open_block = self._index + 1, block["type"]
            data += _event("content_block_start", index=self._index, content_block=block)
        return data

    def add(self, event: Delta | ReasoningDelta) -> bytes:
        kind = "text" if isinstance(event, Delta) else "thinking"
        if kind == "thinking" and self._shows_reasoning and not self.is_stream:
            self._reasoning.add(event.text)
        if not self.is_stream or (kind == "thinking" and not self._shows_reasoning):
            return b""
        block = {"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {})
        opening = self._next_block(block) if kind != self._open_block else b""
        return opening + self._delta(f"{kind}_delta", **{kind: event.text})

    def finish(self, reply: Reply) -> bytes:
        events = []
        for block in map(_tool_use, reply.message.tool_calls):
            events.append(self._next_block(block | {"input": {}}))
            arguments = frames.dumps(block["input"])
            events.append(self._delta("input_json_delta", partial_json=arguments))
        events.append(self._next_block(None))
        events.append(_event("message_delta", delta=_ending(reply), usage=_usage(reply.usage)))
        return b"".join(events) + _event("message_stop")

    def fail(self, error: HttpError) -> bytes:
        return sse(error_body(error, is_anthropic=True), "error")

    def whole(self, reply: Reply) -> Json:
        content: list[Json] = []
        if thought := self._reasoning.value():
            content.append({"type": "thinking", "thinking": thought, "signature": OUR_MARK})
        if reply.message.content:
            content.append({"type": "text", "text": reply.message.content})
        content += map(_tool_use, reply.message.tool_calls)
        return self._message(content, reply.usage) | _ending(reply)
