"""Translate for a client that speaks OpenAI's Chat Completions API."""

from cortexfs.abi.events import Delta, ReasoningDelta, Usage
from cortexfs.abi.messages import Call, Message, ToolChoice
from cortexfs.http_api.error_responses import HttpError, error_body
from cortexfs.http_api.formats.base import (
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
from cortexfs.models.drivers.reply_builder import TextBuffer, parse_arguments
from cortexfs.models.protocol import Reply

_FINISHES = {"length": "length", "refusal": "content_filter"}


def _usage(usage: Usage) -> Json:
    read, made = usage.input_tokens or 0, usage.output_tokens or 0
    return {
        "prompt_tokens": read,
        "completion_tokens": made,
        "total_tokens": read + made,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }


def _tool_name(holder: Json) -> str:
    """Return the name in a tool, or in a call or choice of one."""
    return field(field(holder, field(holder, "type", str, "function"), dict), "name", str)


def _read_call(call: Json) -> Call:
    arguments = parse_arguments(field(field(call, "function", dict, {}), "arguments", str, ""))
    if custom := field(call, "custom", dict, {}):
        arguments = {"input": field(custom, "input", str, "")}
    return Call(field(call, "id", str), _tool_name(call), arguments)


def _finish_reason(reply: Reply) -> str:
    return _FINISHES.get(reply.stop, "tool_calls" if reply.message.tool_calls else "stop")


class ChatTranslation(Translation):
    """One request to /v1/chat/completions. Reasoning is written as `reasoning_content`."""

    DRIVER = "openai-chat"

    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self._reasoning = TextBuffer()
        self._custom_tools: set[str] = set()
        self._opening = {"role": "assistant"}

    def _read(self) -> None:
        body = self.body
        for message in objects(body, "messages"):
            self._read_message(message)
        for tool in objects(body, "tools"):
            if (kind := field(tool, "type", str)) == "function":
                self._add_function(_tool_name(tool), tool[kind], "parameters")
            elif kind == "custom":
                self._add_custom_tool(_tool_name(tool), tool[kind])
                self._custom_tools.add(_tool_name(tool))
            else:
                self._missing_tools.append(kind)
        if (choice := body.get("tool_choice")) in ("none", "required"):
            self.request.tool_choice = ToolChoice(choice)
        elif isinstance(choice, dict) and (allowed := field(choice, "allowed_tools", dict, {})):
            self._allow_only(allowed.get("mode"), list(map(_tool_name, objects(allowed, "tools"))))
        elif isinstance(choice, dict):
            self.request.tool_choice = ToolChoice("required", _tool_name(choice))
        self._refuse_fields("audio", "functions", "logit_bias", "logprobs")
        self._refuse_fields("frequency_penalty", "presence_penalty")
        if body.get("n") not in (None, 1):
            self._cannot_carry("an `n` other than 1")
        if body.get("web_search_options") is not None:
            self._cannot_carry("the field `web_search_options`")
        for option in ("temperature", "top_p", "seed", "max_tokens"):
            self._set_option(option, body.get(option))
        self._set_option("max_tokens", body.get("max_completion_tokens"))
        self._set_effort(body.get("reasoning_effort"))
        self._set_stops(body.get("stop"))
        form = field(body, "response_format", dict, {})
        self._set_format(field(form, "type", str, "text"), field(form, "json_schema", dict, {}))

    def _read_message(self, given: Json) -> None:
        message = Message("user", "")
        for part in objects(given, "content"):
            if (kind := field(part, "type", str)) in ("text", "refusal"):
                add_text(message, field(part, kind, str))
            elif kind == "image_url":
                attach(message, field(field(part, kind, dict), "url", str), part)
            elif kind == "file":
                attach(message, field(field(part, kind, dict), "file_data", str, ""), part)
            else:
                add_text(message, as_note(part))
        match field(given, "role", str):
            case "system" | "developer":
                return self._add_system(message.content)
            case "assistant":
                message.role = "assistant"
                message.tool_calls = list(map(_read_call, objects(given, "tool_calls")))
                add_text(message, field(given, "refusal", str, ""))
                for key in ("function_call", "audio"):
                    if given.get(key):
                        add_text(message, as_note(field(given, key, dict) | {"type": key}))
            case "tool":
                message.role, message.tool_call_id = "tool", field(given, "tool_call_id", str)
            case role if role != "user":
                message.content = f"[From {role} {given.get('name') or ''}:]\n{message.content}"
        return self.request.messages.append(message)

    def _written_call(self, call: Call) -> Json:
        if call.name in self._custom_tools:
            kind, fields = "custom", {"input": custom_input(call)}
        else:
            kind, fields = "function", {"arguments": arguments_text(call)}
        return {"id": call.id, "type": kind, kind: {"name": call.name} | fields}

    def _object(self, kind: str, choices: list[Json]) -> Json:
        head = {"id": f"chatcmpl-{self.id}", "object": kind, "created": self.created}
        return head | {"model": self.model, "choices": choices}

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": self._opening | delta, "finish_reason": finish}
        self._opening = {}
        return sse(self._object("chat.completion.chunk", [choice]))

    def add(self, event: Delta | ReasoningDelta) -> bytes:
        is_text = isinstance(event, Delta)
        if self.is_stream:
            return self._chunk({"content" if is_text else "reasoning_content": event.text})
        if not is_text:
            self._reasoning.add(event.text)
        return b""

    def finish(self, reply: Reply) -> bytes:
        calls = enumerate(map(self._written_call, reply.message.tool_calls))
        chunks = [self._chunk({"tool_calls": [{"index": at} | call]}) for at, call in calls]
        chunks.append(self._chunk({}, _finish_reason(reply)))
        options = self.body.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            last = self._object("chat.completion.chunk", [])
            chunks.append(sse(last | {"usage": _usage(reply.usage)}))
        return b"".join(chunks) + sse(b"[DONE]")

    def fail(self, error: HttpError) -> bytes:
        return sse(error_body(error, is_anthropic=False))

    def whole(self, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.message.content, "refusal": None}
        if calls := list(map(self._written_call, reply.message.tool_calls)):
            message |= {"content": reply.message.content or None, "tool_calls": calls}
        if self._reasoning:
            message["reasoning_content"] = self._reasoning.value()
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        return self._object("chat.completion", [choice]) | {"usage": _usage(reply.usage)}
