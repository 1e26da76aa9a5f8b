"""Translate for a client that speaks OpenAI's Responses API. Nothing is stored for it."""

import re

from cortexfs.abi import frames
from cortexfs.abi.events import Delta, ReasoningDelta, Usage
from cortexfs.abi.messages import Call, Message, ToolChoice
from cortexfs.http_api.error_responses import HttpError, error_body
from cortexfs.http_api.formats.base import (
    OUR_MARK,
    Json,
    Translation,
    add_text,
    arguments_text,
    as_note,
    attach,
    custom_input,
    field,
    objects,
    sse,
)
from cortexfs.http_api.formats.defined_tools import DEFINED_TOOLS
from cortexfs.models.drivers.reply_builder import TextBuffer, parse_arguments
from cortexfs.models.drivers.responses_calls import ARGUMENT_FIELDS, client_call, qualified
from cortexfs.models.protocol import Reply

_CIPHERTEXT = re.compile(r"[A-Za-z0-9+/_=-]{80,}")
_INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}


def _usage(usage: Usage) -> Json:
    read, made = usage.input_tokens or 0, usage.output_tokens or 0
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    return {
        "input_tokens": read,
        "output_tokens": made,
        "total_tokens": read + made,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }


def _tool_name(tool: Json) -> str:
    """Return the function's name for a choice of a tool."""
    return qualified(tool.get("namespace"), field(tool, "name", str, field(tool, "type", str)))


def _is_ours(item: Json) -> bool:
    return str(item.get("id")).partition("_")[2].startswith(OUR_MARK)


class ResponsesTranslation(Translation):
    """One request to /v1/responses. Reasoning is written only if the client asked for a summary.

    The last event of this format repeats the whole answer, so its text is kept.
    """

    DRIVER = "openai-responses"

    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self._shows_reasoning = False
        self._tools: dict[str, Json] = {}
        """For each function of the neutral request, how the client's calls of it begin."""
        self._output: list[Json] = []
        self._open_kind, self._text = "", TextBuffer()
        self._events: list[bytes] = []
        self._sequence = 0

    def _read(self) -> None:
        body = self.body
        self._add_system(field(body, "instructions", str, ""))
        for tool in objects(body, "tools"):
            self._read_tool(tool)
        if isinstance(body.get("input"), str):
            self.request.messages.append(Message("user", body["input"]))
        else:
            self._read_items(objects(body, "input"))
        if (choice := body.get("tool_choice")) in ("none", "required"):
            self.request.tool_choice = ToolChoice(choice)
        elif isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            self._allow_only(choice.get("mode"), list(map(_tool_name, objects(choice, "tools"))))
        elif isinstance(choice, dict):
            self.request.tool_choice = ToolChoice("required", _tool_name(choice))
        self._refuse_fields("previous_response_id", "conversation", "prompt", "background")
        self._refuse_fields("top_logprobs")
        for option in ("temperature", "top_p"):
            self._set_option(option, body.get(option))
        self._set_option("max_tokens", body.get("max_output_tokens"))
        reasoning = field(body, "reasoning", dict, {})
        if "effort" not in self.request.options:  # An item of the history overrides it.
            self._set_effort(reasoning.get("effort"))
        self._shows_reasoning = bool(reasoning.get("summary"))
        form = field(field(body, "text", dict, {}), "format", dict, {})
        self._set_format(field(form, "type", str, "text"), form)

    def _read_tool(self, tool: Json, namespace: str = "") -> None:
        kind = field(tool, "type", str)
        is_local = kind != "shell" or tool.get("environment") in (None, {"type": "local"})
        if kind == "namespace":
            for inner in objects(tool, "tools"):
                self._read_tool(inner, field(tool, "name", str))
        elif kind in ("function", "custom"):
            name = qualified(namespace, field(tool, "name", str))
            if kind == "function":
                self._add_function(name, tool, "parameters")
            else:
                self._add_custom_tool(name, tool)
            call = {"type": "function_call" if kind == "function" else "custom_tool_call"}
            call["name"] = tool["name"]
            self._tools[name] = call | ({"namespace": namespace} if namespace else {})
        elif kind == "tool_search":
            if tool.get("execution") == "client":  # Else every deferred tool is declared at once.
                self._add_function(kind, tool, "parameters")
                self._tools[kind] = {"type": "tool_search_call", "execution": "client"}
        elif kind in ARGUMENT_FIELDS and kind in DEFINED_TOOLS and is_local:
            self.request.tools.append(DEFINED_TOOLS[kind])
            self._tools[kind] = {"type": f"{kind}_call"}
        else:
            self._missing_tools.append(kind)

    def _read_tools_of(self, item: Json) -> str:
        """Declare the tools that an item of the history adds, and return their names."""
        before = len(self.request.tools)
        for tool in objects(item, "tools"):
            self._read_tool(tool)
        return ", ".join(tool.name for tool in self.request.tools[before:])

    def _read_content(self, item: Json, key: str) -> Message:
        message = Message("user", "")
        for part in [item[key]] if isinstance(item.get(key), dict) else objects(item, key):
            kind = part.get("type")
            if kind in ("text", "input_text", "output_text"):
                add_text(message, field(part, "text", str))
            elif kind == "refusal":
                add_text(message, field(part, kind, str))
            elif kind in ("input_image", "computer_screenshot"):
                attach(message, field(part, "image_url", str, ""), part)
            elif kind == "input_file":
                attach(message, field(part, "file_data", str, ""), part)
            elif kind == "encrypted_content" and not _CIPHERTEXT.fullmatch(field(part, kind, str)):
                # Codex labels a task for a subagent so, but only OpenAI's models encrypt it.
                add_text(message, part[kind])
            elif "stdout" in part:
                add_text(message, frames.dumps(part))
            else:
                add_text(message, as_note(part))
        return message

    def _assistant_turn(self) -> Message:
        """Return the assistant message that the next item belongs to."""
        messages = self.request.messages
        if not messages or messages[-1].role != "assistant":
            messages.append(Message("assistant", ""))
        return messages[-1]

    def _read_message(self, item: Json) -> None:
        message, role = self._read_content(item, "content"), field(item, "role", str)
        if role == "assistant":
            add_text(self._assistant_turn(), message.content)
        elif role == "user":
            self.request.messages.append(message)
        elif message.images:
            self.request.messages.append(Message("system", message.content, message.images))
        else:
            self._add_system(message.content)

    def _read_result(self, item: Json) -> None:
        result = self._read_content(item, "output")
        if item["type"] == "tool_search_output":
            names = self._read_tools_of(item)
            result.content = f"These tools are now available: {names}" if names else "None found."
        result.content = result.content or field(item, "status", str, "")
        if call_id := field(item, "call_id", str, field(item, "id", str, "")):
            result.role, result.tool_call_id = "tool", call_id
        self.request.messages.append(result)

    def _read_configuration(self, item: Json) -> None:
        self._set_effort(field(item, "reasoning", dict, {}).get("effort"))
        change = field(item, "tools", dict, {})
        removed = set(map(_tool_name, objects(change, "remove")))
        kept = [tool for tool in self.request.tools if tool.name not in removed]
        self.request.tools = [] if "replace" in change else kept
        self._read_tools_of({"tools": change.get("replace") or change.get("add")})

    def _read_item(self, item: Json) -> None:
        kind = field(item, "type", str, "message" if "role" in item else "item_reference")
        if kind == "message":
            self._read_message(item)
        elif form := client_call(item):
            call = Call(field(item, "call_id", str), form.name, parse_arguments(form.arguments))
            self._assistant_turn().tool_calls.append(call)
        elif kind.endswith("_call_output") or kind == "tool_search_output":
            self._read_result(item)
        elif kind == "additional_tools":
            self._read_tools_of(item)
        elif kind == "configuration_update":
            self._read_configuration(item)
        elif kind == "agent_message":  # One of Codex's agents writes to another.
            text = self._read_content(item, "content").content
            self.request.messages.append(Message("system", f"[From {item.get('author')}:]\n{text}"))
        elif kind == "compaction_trigger":
            self._cannot_carry("a request for the provider's own compaction")
        elif kind != "reasoning":
            # As the model's own words, a note on a call would teach it to write calls as text.
            self.request.messages.append(Message("system", as_note(item)))

    def _read_items(self, items: list[Json]) -> None:
        for item in items:
            self._read_item(item)
        # A provider would look for our ids among its stored items.
        for item in list(filter(_is_ours, items)):
            del item["id"]
            if item.get("type") == "reasoning":
                items.remove(item)

    def _response(self, status: str) -> Json:
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "status": status,
            "model": self.model,
            "output": self._output,
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": self.allows_parallel_calls,
            "tool_choice": self.body.get("tool_choice") or "auto",
            "tools": self.body.get("tools") or [],
        }

    def _emit(self, kind: str, **fields: object) -> None:
        if self.is_stream:
            event = {"type": f"response.{kind}", "sequence_number": self._sequence, **fields}
            self._events.append(sse(event, f"response.{kind}"))
            self._sequence += 1

    def _begin(self) -> None:
        if not self._sequence:
            self._emit("created", response=self._response("in_progress"))
            self._emit("in_progress", response=self._response("in_progress"))

    def _take_events(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)

    def keep_alive(self, *, is_native: bool) -> bytes:
        """Codex counts only events as signs of life, and SDKs want `created` before any other."""
        if is_native:
            return sse({"type": "keepalive"}, "keepalive")
        self._begin()
        self._emit("in_progress", response=self._response("in_progress") | {"tools": []})
        return self._take_events()

    def _emit_in_item(self, kind: str, **fields: object) -> None:
        place = {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1}
        self._emit(kind, **place, **fields)

    def _add_item(self, stem: str, item: Json) -> None:
        self._close_text()
        item = {"id": f"{stem}_{OUR_MARK}{self.id}{len(self._output)}", **item}
        self._emit("output_item.added", output_index=len(self._output), item=item)
        self._output.append(item)

    def _finish_item(self, fields: Json) -> None:
        self._output[-1] |= fields
        self._emit("output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _close_text(self) -> None:
        kind, text = self._open_kind, self._text.value()
        self._open_kind, self._text = "", TextBuffer()
        if kind == "message":
            part = {"type": "output_text", "text": text, "annotations": []}
            self._emit_in_item("output_text.done", content_index=0, text=text, logprobs=[])
            self._emit_in_item("content_part.done", content_index=0, part=part)
            self._finish_item({"status": "completed", "content": [part]})
        elif kind == "reasoning":
            part = {"type": "summary_text", "text": text}
            self._emit_in_item("reasoning_summary_text.done", summary_index=0, text=text)
            self._emit_in_item("reasoning_summary_part.done", summary_index=0, part=part)
            self._finish_item({"summary": [part]})

    def add(self, event: Delta | ReasoningDelta) -> bytes:
        kind = "message" if isinstance(event, Delta) else "reasoning"
        if kind == "reasoning" and not self._shows_reasoning:
            return b""
        self._begin()
        if kind == "message":
            if self._open_kind != kind:
                item = {"type": kind, "role": "assistant", "status": "in_progress", "content": []}
                self._add_item("msg", item)
                part = {"type": "output_text", "text": "", "annotations": []}
                self._emit_in_item("content_part.added", content_index=0, part=part)
            self._emit_in_item("output_text.delta", content_index=0, delta=event.text, logprobs=[])
        else:
            if self._open_kind != kind:
                self._add_item("rs", {"type": kind, "summary": []})
                part = {"type": "summary_text", "text": ""}
                self._emit_in_item("reasoning_summary_part.added", summary_index=0, part=part)
            self._emit_in_item("reasoning_summary_text.delta", summary_index=0, delta=event.text)
        self._open_kind = kind
        self._text.add(event.text)
        return self._take_events()

    def _add_call(self, call: Call) -> None:
        item = self._tools.get(call.name, {"type": "function_call", "name": call.name})
        if (tool := item["type"].removesuffix("_call")) in ARGUMENT_FIELDS:
            given = call.arguments if isinstance(call.arguments, dict) else {}
            if tool == "local_shell":
                given = {"type": "exec", "env": {}} | given
            item = item | {"call_id": call.id, ARGUMENT_FIELDS[tool]: given}
            self._add_item("tc", item | {"status": "in_progress"})
            self._finish_item({"status": "completed"})
            return
        stem, key, event, text = "fc", "arguments", "function_call_arguments", arguments_text(call)
        if item["type"] == "custom_tool_call":
            stem, key, event, text = "ctc", "input", "custom_tool_call_input", custom_input(call)
        self._add_item(stem, item | {"call_id": call.id, key: "", "status": "in_progress"})
        self._emit_in_item(f"{event}.delta", delta=text)
        self._emit_in_item(f"{event}.done", **{key: text})
        self._finish_item({key: text, "status": "completed"})

    def whole(self, reply: Reply) -> Json:
        self._begin()
        self._close_text()
        for call in reply.message.tool_calls:
            self._add_call(call)
        reason = _INCOMPLETE.get(reply.stop)
        response = self._response("incomplete" if reason else "completed")
        details = {"reason": reason} if reason else None
        return response | {"usage": _usage(reply.usage), "incomplete_details": details}

    def finish(self, reply: Reply) -> bytes:
        response = self.whole(reply)
        self._emit(response["status"], response=response)
        return self._take_events()

    def fail(self, error: HttpError) -> bytes:
        details = error_body(error, is_anthropic=False)["error"]
        details = {"code": details["code"] or "server_error", "message": details["message"]}
        # The SDK raises only for a top-level `error`, and Codex reads the response's.
        self._emit("failed", response=self._response("failed") | {"error": details}, error=details)
        return self._take_events()
