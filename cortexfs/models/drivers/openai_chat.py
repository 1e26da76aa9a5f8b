"""The driver for OpenAI's Chat Completions API, and for the many servers that imitate it.

Those servers differ in how they stream tool calls, reasoning and usage, so the decoder is lenient.

It accepts replies that are not streamed, tool calls without ids or indexes, and reasoning in any of
the usual fields or in a leading `<think>` block.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.events import Usage
from cortexfs.abi.messages import PDF, Call, Image, Message, Opaque, Request
from cortexfs.models import failures
from cortexfs.models.drivers import message_conversion
from cortexfs.models.drivers.base import DriverFeatures, EmbeddingApi, Json, ModelTarget, Payload
from cortexfs.models.drivers.model_list import list_request as list_request
from cortexfs.models.drivers.model_list import parse_list as parse_list
from cortexfs.models.drivers.reply_builder import (
    ReplyBuilder,
    parse_arguments,
    tier_of,
    token_count,
)
from cortexfs.models.protocol import Stop

KEY_HEADER = "authorization"
MISSING_OPTIONS: tuple[str, ...] = ()

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "safety", "refusal", "recitation"), "refusal"),
}
_FAILED = ("error", "abort", "insufficient_system_resource")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_OPEN, _CLOSE = "<think>", "</think>"


def _attachment(file: Image) -> Json:
    if file.media_type == PDF:
        return {
            "type": "file",
            "file": {"filename": "a.pdf", "file_data": message_conversion.data_url(file)},
        }
    return {"type": "image_url", "image_url": {"url": message_conversion.data_url(file)}}


def _message(message: Message, target: ModelTarget) -> Json:
    encoded: Json = {"role": message.role, "content": message.content}
    if message.role == "tool":
        encoded["tool_call_id"] = message.tool_call_id
    elif message.images:
        text = [{"type": "text", "text": message.content}] if message.content else []
        encoded["content"] = text + list(map(_attachment, message.images))
    state = target.state_of(message) or {}
    if message.tool_calls:
        extras = iter(state.get("calls", ()))
        encoded["content"] = message.content or None
        encoded["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": frames.dumps(call.arguments)},
                **next(extras, {}),
            }
            for call in message.tool_calls
        ]
    return {**encoded, **state.get("fields", {})}


def _alternating(messages: list[Message]) -> list[Message]:
    """Merge consecutive user messages, for chat templates in which roles must alternate."""
    joined: list[Message] = []
    for message in message_conversion.between_user_turns(messages):
        if joined and message.role == joined[-1].role == "user":
            last = joined.pop()
            text = f"{last.content}\n\n{message.content}"
            message = Message("user", text, last.images + message.images)
        joined.append(message)
    return joined


def encode(target: ModelTarget, request: Request) -> Payload:
    settings = target.settings
    messages, tools = message_conversion.portable(request)
    messages = message_conversion.images_after_results(messages)
    if settings.get("alternate") == "on":
        messages = _alternating(messages)
    system = [Message("system", request.system)] if request.system else []
    body: Json = {
        "model": target.id,
        "stream": True,
        "messages": [_message(message, target) for message in system + messages],
    }
    if settings.get("stream_usage") != "off":
        body["stream_options"] = {"include_usage": True}
    if tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": {"properties": {}} | tool.parameters,
                },
            }
            for tool in tools
        ]
        if choice := request.tool_choice:
            function = {
                "type": "function",
                "function": {"name": message_conversion.chosen_tool(request)},
            }
            body["tool_choice"] = function if choice.name else choice.mode
    token_field = settings.get("token_field", "max_tokens")
    renamed = {"max_tokens": token_field, "effort": "reasoning_effort"}
    renamed["seed"] = settings.get("seed_field", "seed")
    body |= {renamed.get(key, key): value for key, value in request.options.items()}
    if stops := message_conversion.stop_sequences(request):
        body["stop"] = stops
    if request.schema is not None and settings.get("json") == "object":
        body["response_format"] = {"type": "json_object"}
    elif request.schema is not None:
        schema = {"name": "answer", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    # Of the models behind a router, only Anthropic's need to be asked to cache.
    may_be_claude = "claude" in target.id or target.id.startswith(("openrouter/", "@preset/"))
    if settings.get("cache") == "on" and may_be_claude and request.is_worth_caching():
        body["cache_control"] = {"type": "ephemeral"}
    return Payload("/chat/completions", body)


# What these count has a price of its own, which a `price` file does not hold.
_UNPRICED_COUNTS = (
    "audio_tokens",
    "num_sources_used",
    "num_server_side_tools_used",
    "num_search_queries",
)


def _first_count(table: Json, *keys: str) -> int | None:
    return next((n for key in keys if (n := token_count(table.get(key))) is not None), None)


def _reported_cost(given: Json) -> float | None:
    """Return OpenRouter's charge. With the user's own key at a vendor, add that vendor's."""
    parts: list[Any] = [given.get("cost")]
    if given.get("is_byok"):
        parts.append((given.get("cost_details") or {}).get("upstream_inference_cost") or 0)
    costs = [part for part in parts if type(part) in (int, float) and 0 <= part < 1e9]
    return float(sum(costs)) if costs == parts else None


def usage_of(given: Json, tier: Any) -> Usage:
    """Parse usage. Servers mix the names of both OpenAI APIs, and some flatten the details."""
    for side in ("prompt", "completion", "input", "output"):
        details = given.get(f"{side}_tokens_details") or {}
        given = given | {key: value for key, value in details.items() if value or key not in given}
    inputs = _first_count(given, "prompt_tokens", "input_tokens")
    outputs = _first_count(given, "completion_tokens", "output_tokens")
    if inputs is not None and outputs is not None:
        # Some vendors leave reasoning out of the output's count, though they charge for it.
        outputs = max(outputs, (_first_count(given, "total_tokens") or 0) - inputs)
    return Usage(
        input_tokens=inputs,
        output_tokens=outputs,
        tier=tier_of(tier),
        is_lower_bound=any(map(given.get, _UNPRICED_COUNTS)),
        cached_tokens=_first_count(
            given, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"
        ),
        cache_write_tokens=_first_count(given, "cache_write_tokens", "cache_creation_input_tokens"),
        reasoning_tokens=_first_count(given, "reasoning_tokens"),
        cost=_reported_cost(given),
    )


@dataclass
class _OpenCall:
    """A tool call whose fragments are still arriving."""

    id: str
    index: int | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    def is_complete(self) -> bool:
        text = "".join(self.arguments).strip()
        return text.endswith("}") and isinstance(parse_arguments(text), dict)


class _ChatDecoder(ReplyBuilder):
    def __init__(self, target: ModelTarget, request: Request) -> None:
        super().__init__(request)
        self._target = target
        self._calls: list[_OpenCall] = []
        self._details: list[Json] = []
        self._reasoning_field = ""
        self._refused = self._began = False
        # An answer may open with reasoning between <think> tags. The phases are start, thought,
        # after and answer. Text is held back while it could be part of a tag.
        self._phase, self._held = "start", ""

    def handle_event(self, event: Json, name: str) -> None:
        choices = [item for item in event.get("choices") or () if item and not item.get("index")]
        for holder in (event, event.get("x_groq") or {}, *choices):
            if holder.get("usage"):
                self.usage = usage_of(holder["usage"], event.get("service_tier"))
        for choice in choices[:1]:
            reason = choice.get("finish_reason") or ""
            if choice.get("error") or reason in _FAILED:
                error = choice if choice.get("error") else f"it ended in {reason}"
                raise failures.from_stream(error)
            # A `message` after deltas only repeats them.
            whole = None if self._began else choice.get("message")
            delta = choice.get("delta") or whole or {"content": choice.get("text")}
            self._delta(delta)
            self._began |= bool(self.text or self._calls or self._held)
            if reason or (delta is whole and event.get("object") == "chat.completion"):
                self._end(reason or "stop")

    def done(self) -> None:
        if self.stop is None and self._began:
            self._end("stop")
        self._release()
        self.ended = True

    def _end(self, reason: str) -> None:
        self.end("refusal" if self._refused else reason, _STOPS, "end")
        self._release()

    def _delta(self, delta: Json) -> None:
        for key in _REASONING_FIELDS:
            if delta.get(key) and isinstance(delta[key], str):
                self._reasoning_field = key
                self.add_reasoning(delta[key])
                break
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        content = delta.get("content") or []
        for part in content if isinstance(content, list) else [content]:
            if isinstance(part, str):
                self._content(part)
            elif thought := part.get("thinking"):
                pieces = [thought] if isinstance(thought, str) else [p["text"] for p in thought]
                self.add_reasoning("".join(pieces))
            else:
                self._content(part.get("text") or "")
        if delta.get("refusal"):
            self._refused = True
            self.add_text(delta["refusal"])
        fragments = delta.get("tool_calls") or []
        for fragment in fragments if isinstance(fragments, list) else [fragments]:
            self._add_call(fragment)
        if delta.get("function_call"):
            self._add_call({"function": delta["function_call"]})

    def _content(self, piece: str) -> None:
        """Pass on a piece of content as reasoning or as answer, depending on the <think> tags."""
        if self._phase == "answer":
            return self.add_text(piece)
        self._held += piece
        if self._phase == "start":
            if self._held.lstrip().startswith(_OPEN):
                self._phase, self._held = "thought", self._held.lstrip().removeprefix(_OPEN)
            elif not _OPEN.startswith(self._held.lstrip()):
                return self._release()
        if self._phase == "thought":
            thought, closed, rest = self._held.partition(_CLOSE)
            if closed:
                self._phase = "after"
            else:
                thought, rest = thought[: -len(_CLOSE)], thought[-len(_CLOSE) :]
            self.add_reasoning(thought)
            self._held = rest
        if self._phase == "after":
            self._held = self._held.lstrip()
            if self._held:
                self._release()
        return None

    def _release(self) -> None:
        (self.add_reasoning if self._phase == "thought" else self.add_text)(self._held)
        self._phase, self._held = "answer", ""

    def _add_detail(self, detail: Json) -> None:
        """Merge the pieces of a signed block, which OpenRouter streams but expects back whole."""
        self.count(sum(len(detail.get(key) or "") for key in ("text", "summary", "data")))
        last = self._details[-1] if self._details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not last or not same or "data" in detail:
            self._details.append(dict(detail))
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def _call_for(self, call_id: str, index: int | None, name: str, text: str) -> _OpenCall | None:
        """Return the call that a fragment continues, or None if it starts a new one.

        Ids may be missing, repeated or new in each fragment. Indexes may be missing or always 0.
        """
        placed = [call for call in self._calls if index is None or call.index in (index, None)]
        named = [call for call in placed if call_id and call.id == call_id]
        if named or not placed:
            # A fragment with no name and no id cannot start a call, whatever its index.
            continues = text and not (name or call_id) and self._calls
            if continues and not self._calls[-1].is_complete():
                return self._calls[-1]
            return named[-1] if named else None
        last = placed[-1]
        if not name or not last.name:
            return last
        return None if call_id or last.is_complete() else last

    def _add_call(self, fragment: Json) -> None:
        function = fragment.get("function") or fragment.get("custom") or fragment
        call_id, index = str(fragment.get("id") or ""), token_count(fragment.get("index"))
        name, given = function.get("name") or "", function.get("arguments")
        given = function.get("input") if "custom" in fragment else given
        text = given if isinstance(given, str) else "" if given is None else json.dumps(given)
        if not (call_id or name or text):
            return
        call = self._call_for(call_id, index, name, text)
        self.count(len(name) + len(text))
        if call is None:
            self.count()
            self._calls.append(call := _OpenCall(call_id, index))
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        sent = "".join(call.arguments) if text.startswith('{"') else ""
        # Some servers resend all the arguments so far. A nested object can look the same.
        if sent and text.startswith(sent) and not sent.rstrip().endswith((":", "[", ",")):
            self.count(-len(sent))
            call.arguments.clear()
        call.arguments.append(text)
        if fragment.get("extra_content"):
            call.extra = {"extra_content": fragment["extra_content"]}

    def calls_and_state(self) -> tuple[list[Call], Opaque | None]:
        calls = [self.call(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        state: Json = {}
        if self._details:
            state["fields"] = {"reasoning_details": self._details}
        elif self._reasoning_field:
            state["fields"] = {self._reasoning_field: self.reasoning.value()}
        if any(call.extra for call in self._calls):
            state["calls"] = [call.extra for call in self._calls]
        return calls, self._target.wrap_state(state) if state else None


decoder = _ChatDecoder


def _embed_request(model_id: str, texts: list[str], fields: Json) -> Payload:
    return Payload("/embeddings", {"input": texts} | fields)


def _parse_embeddings(answer: Any) -> Json:
    items = sorted(answer["data"], key=lambda item: item.get("index", 0))
    tokens = (answer.get("usage") or {}).get("prompt_tokens")
    return {"vectors": [item["embedding"] for item in items], "tokens": tokens}


def _usage_fields(target: ModelTarget, body: Json) -> Json:
    """A stream has no usage unless the request asks for it."""
    if not body.get("stream") or target.settings.get("stream_usage") == "off":
        return {}
    options = body.get("stream_options") or {}
    if not isinstance(options, dict) or options.get("include_usage"):
        return {}
    return {"stream_options": options | {"include_usage": True}}


EMBEDDING = EmbeddingApi(_embed_request, _parse_embeddings)
FEATURES = DriverFeatures(
    embedding=EMBEDDING,
    has_json_mode=True,
    pdf="text",  # Many servers that imitate this API skip a file in silence.
    usage_fields=_usage_fields,
)
