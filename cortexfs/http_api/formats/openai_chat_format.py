"""Translate for a client that speaks OpenAI's Chat Completions API."""

from cortexfs.abi.events import Delta, ReasoningDelta, Usage
from cortexfs.abi.messages import Call, Message, ToolChoice
from cortexfs.http_api.error_responses import HttpError, error_body
from cortexfs.http_api.formats.base import (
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


def _calls(reply: Reply) -> list[Json]:
    return [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": arguments_text(call)},
        }
        for call in reply.message.tool_calls
    ]


def _finish_reason(reply: Reply) -> str:
    return _FINISHES.get(reply.stop, "tool_calls" if reply.message.tool_calls else "stop")


class ChatTranslation(Translation):
    """One request to /v1/chat/completions. Reasoning is written as `reasoning_content`."""

    DRIVER = "openai-chat"

    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self._reasoning = TextBuffer()
        self._opening = {"role": "assistant"}

    def _read(self) -> None:
        body = self.body
        for message in objects(body, "messages"):
            self._read_message(message)
        for tool in objects(body, "tools"):
            if (kind := field(tool, "type", str)) == "function":
                self._add_function(field(tool, "function", dict), "parameters")
            else:
                self._cannot_carry(f"a tool of the type {kind}")
        if (choice := body.get("tool_choice")) in ("none", "required"):
            self.request.tool_choice = ToolChoice(choice)
        elif isinstance(choice, dict):
            name = field(field(choice, "function", dict), "name", str)
            self.request.tool_choice = ToolChoice("required", name)
        self._refuse_fields("audio", "functions", "logit_bias", "logprobs")
        self._refuse_fields("frequency_penalty", "presence_penalty")
        if body.get("n") not in (None, 1):
            self._cannot_carry("an `n` other than 1")
        if body.get("web_search_options") is not None:
            self._cannot_carry("the field `web_search_options`")
        for option in ("temperature", "top_p", "seed", "max_tokens"):
            self._set_option(option, body.get(option))
        self._set_option("max_tokens", body.get("max_completion_tokens"))
        self._set_option("effort", body.get("reasoning_effort"))
        self._set_stops(body.get("stop"))
        form = field(body, "response_format", dict, {})
        self._set_format(field(form, "type", str, "text"), field(form, "json_schema", dict, {}))

    def _read_message(self, given: Json) -> None:
        message = Message("user", "")
        for part in objects(given, "content"):
            if (kind := field(part, "type", str)) in ("text", "refusal"):
                add_text(message, field(part, kind, str))
            elif kind == "image_url":
                self._add_image(message, field(field(part, kind, dict), "url", str))
            else:
                self._cannot_carry(f"content of the type {kind}")
        match field(given, "role", str):
            case "system" | "developer":
                return self._add_system(message.content)
            case "assistant":
                message.role = "assistant"
                for call in objects(given, "tool_calls"):
                    function = field(call, "function", dict)
                    arguments = parse_arguments(field(function, "arguments", str, ""))
                    name = field(function, "name", str)
                    message.tool_calls.append(Call(field(call, "id", str), name, arguments))
            case "tool":
                message.role, message.tool_call_id = "tool", field(given, "tool_call_id", str)
            case role if role != "user":
                self._cannot_carry(f"a message with the role {role}")
        return self.request.messages.append(message)

    def _object(self, kind: str, choices: list[Json]) -> Json:
        head = {"id": f"chatcmpl-{self.id}", "object": kind, "created": self.created}
        return head | {"model": self.body["model"], "choices": choices}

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
        calls = enumerate(_calls(reply))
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
        if calls := _calls(reply):
            message |= {"content": reply.message.content or None, "tool_calls": calls}
        if self._reasoning:
            message["reasoning_content"] = self._reasoning.value()
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        return self._object("chat.completion", [choice]) | {"usage": _usage(reply.usage)}
