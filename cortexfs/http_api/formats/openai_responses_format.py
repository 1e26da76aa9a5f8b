"""Translate for a client that speaks OpenAI's Responses API. Nothing is stored for it."""

from cortexfs.abi.events import Delta, ReasoningDelta, Usage
from cortexfs.abi.messages import Call, Function, Message, ToolChoice
from cortexfs.http_api.error_responses import HttpError, error_body
from cortexfs.http_api.formats.base import (
    OUR_MARK,
    Json,
    Translation,
    add_text,
    arguments_text,
    field,
    objects,
    sse,
)
from cortexfs.models.drivers.reply_builder import TextBuffer, parse_arguments
from cortexfs.models.protocol import Reply

_INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}
# A custom tool takes free text, so to other providers it is a function of one string.
_CUSTOM_SCHEMA = {"properties": {"input": {"type": "string"}}, "required": ["input"]}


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


def _prefix(namespace: str) -> str:
    return f"{namespace.removesuffix('__')}__" if namespace else ""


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
        elif isinstance(choice, dict):
            self.request.tool_choice = ToolChoice("required", field(choice, "name", str))
        self._refuse_fields("previous_response_id", "conversation", "prompt", "background")
        self._refuse_fields("top_logprobs")
        for option in ("temperature", "top_p"):
            self._set_option(option, body.get(option))
        self._set_option("max_tokens", body.get("max_output_tokens"))
        reasoning = field(body, "reasoning", dict, {})
        self._set_option("effort", reasoning.get("effort"))
        self._shows_reasoning = bool(reasoning.get("summary"))
        form = field(field(body, "text", dict, {}), "format", dict, {})
        self._set_format(field(form, "type", str, "text"), form)

    def _read_tool(self, tool: Json, namespace: str = "") -> None:
        if (kind := field(tool, "type", str)) not in ("function", "custom", "namespace"):
            return self._cannot_carry(f"a tool of the type {kind}")
        name, prefix = field(tool, "name", str), _prefix(namespace)
        if kind == "namespace":
            for inner in objects(tool, "tools"):
                self._read_tool(inner, name)
            return None
        if kind == "function":
            self._add_function(tool, "parameters", prefix)
        else:
            text = field(tool, "description", str, "")
            if grammar := field(tool, "format", dict, {}).get("definition"):
                text += f"\n\n`input` must follow this grammar:\n{grammar}"
            self.request.tools.append(Function(prefix + name, text, _CUSTOM_SCHEMA))
        call = {"type": "function_call" if kind == "function" else "custom_tool_call", "name": name}
        self._tools[prefix + name] = call | ({"namespace": namespace} if namespace else {})
        return None

    def _read_content(self, item: Json, key: str) -> Message:
        message = Message("user", "")
        for part in objects(item, key):
            if (kind := field(part, "type", str)) in ("text", "input_text", "output_text"):
                add_text(message, field(part, "text", str))
            elif kind == "refusal":
                add_text(message, field(part, kind, str))
            elif kind == "input_image":
                self._add_image(message, field(part, "image_url", str, "by:reference"))
            else:
                self._cannot_carry(f"content of the type {kind}")
        return message

    def _assistant_turn(self) -> Message:
        """Return the assistant message that the next item belongs to."""
        messages = self.request.messages
        if not messages or messages[-1].role != "assistant":
            messages.append(Message("assistant", ""))
        return messages[-1]

    def _read_items(self, items: list[Json]) -> None:
        for item in items:
            kind = field(item, "type", str, "message")
            if kind == "message":
                message, role = self._read_content(item, "content"), field(item, "role", str)
                if role == "assistant":
                    add_text(self._assistant_turn(), message.content)
                elif role == "user":
                    self.request.messages.append(message)
                else:
                    self._add_system(message.content)
            elif kind in ("function_call", "custom_tool_call"):
                name = _prefix(field(item, "namespace", str, "")) + field(item, "name", str)
                arguments = parse_arguments(field(item, "arguments", str, ""))
                if kind == "custom_tool_call":
                    arguments = {"input": field(item, "input", str, "")}
                call = Call(field(item, "call_id", str), name, arguments)
                self._assistant_turn().tool_calls.append(call)
            elif kind in ("function_call_output", "custom_tool_call_output"):
                result = self._read_content(item, "output")
                result.role, result.tool_call_id = "tool", field(item, "call_id", str)
                self.request.messages.append(result)
            elif kind == "additional_tools":
                for tool in objects(item, "tools"):
                    self._read_tool(tool)
            elif kind != "reasoning":
                self._cannot_carry(f"an item of the type {kind}")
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
            "model": self.body["model"],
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
        stem, key, event, text = "fc", "arguments", "function_call_arguments", arguments_text(call)
        if item["type"] == "custom_tool_call":
            stem, key, event = "ctc", "input", "custom_tool_call_input"
            given = call.arguments.get("input") if isinstance(call.arguments, dict) else None
            text = given if isinstance(given, str) else text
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
