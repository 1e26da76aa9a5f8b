"""The driver for Anthropic's Messages API.

It sends the version `2026-10-21`, or `2023-06-01` if `temperature` or `top_p` is set. `max_tokens`
defaults to the model's listed maximum, up to 32,000, or to 8,192 if none is listed. `effort` turns
on adaptive thinking, or a thinking budget for Claude 4.5. From Claude 5.5, a request with tools
gets the model's remarks between calls as text, and no summary of its reasoning.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

from cortexfs.abi import frames
from cortexfs.abi.events import Usage
from cortexfs.abi.messages import PDF, Call, Image, Message, Opaque, Request
from cortexfs.models import json_answers
from cortexfs.models.drivers import message_conversion, model_list
from cortexfs.models.drivers.anthropic_schema import InexpressibleSchema, reduce
from cortexfs.models.drivers.base import CountingApi, DriverFeatures, Json, ModelTarget, Payload
from cortexfs.models.drivers.reply_builder import ReplyBuilder, TextBuffer, tier_of, token_count
from cortexfs.models.protocol import ListedModel, Stop

KEY_HEADER = "x-api-key"
MISSING_OPTIONS: tuple[str, ...] = ("seed",)

_VERSION = "2026-10-21"
# The last API version that accepts temperature and top_p.
_SAMPLING_VERSION = "2023-06-01"
# The API requires max_tokens. This value is used when the model's own limit is unknown.
_MAX_TOKENS = 8192
_MAX_LISTED_TOKENS = 32_000
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence", "stop"), "end"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    "refusal": "refusal",
}
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
# The tokens to think with, for models that take a number and not an effort.
_BUDGETS, _MIN_BUDGET = {"minimal": 0, "low": 2048, "medium": 8192, "high": 16384}, 1024
# These models return their remarks between tool calls as thinking, which is empty by default.
_HIDES_REMARKS = re.compile(r"claude-(fable|mythos|[a-z]+-(5-[5-9]\b|[6-9]\b|[1-9]\d\b))")
_UPDATES_BETA = "thinking-display-updates-2026-08-18"
_MODEL_SETTINGS = (
    (r"thinking\.type\.disabled|between_tools", "thinking_off", "between_tools"),
    (r"adaptive thinking is not supported|support the effort parameter", "thinking", "budget"),
    (r"\bdisplay\b|anthropic.beta", "updates", "off"),
)


def _source(image: Image) -> Json:
    return {
        "type": "base64",
        "media_type": image.media_type,
        "data": message_conversion.base64_of(image),
    }


def _content(message: Message) -> list[Json]:
    blocks: list[Json] = [
        {"type": "document" if file.media_type == PDF else "image", "source": _source(file)}
        for file in message.images
    ]
    text = {"type": "text", "text": message.content}
    return [*blocks, text] if message.content.strip() else blocks


def _blocks(message: Message, target: ModelTarget) -> list[Json]:
    if message.role == "assistant":
        calls = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
            for call in message.tool_calls
        ]
        blocks = [
            calls.pop(0) if block["type"] == "tool_use" else block
            for block in target.state_of(message) or _content(message)
            if calls or block["type"] != "tool_use"
        ]
        return blocks + calls
    content = _content(message) or [{"type": "text", "text": message_conversion.EMPTY}]
    if message.role == "user":
        return content
    result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content}
    return [result | {"is_error": True} if message.is_error else result]


def _thinking(target: ModelTarget, request: Request) -> Json:
    """Return the request's `thinking` field, or nothing to leave the model's default."""
    effort, settings = request.options.get("effort"), target.settings
    if effort == "none":
        return {"type": settings.get("thinking_off", "disabled")}
    if effort and settings.get("thinking") == "budget":
        limit = request.options.get("max_tokens", _MAX_TOKENS)
        budget = max(_MIN_BUDGET, min(_BUDGETS.get(effort, 24576), limit // 2))
        return {"type": "enabled", "budget_tokens": budget} if budget < limit else {}
    has_updates = _HIDES_REMARKS.search(target.id) and settings.get("updates") != "off"
    if has_updates and request.tools and request.schema is None and not request.tool_choice:
        return {"type": "adaptive", "display": "updates"}
    return {"type": "adaptive", "display": "summarized"} if effort else {}


def encode(target: ModelTarget, request: Request) -> Payload:
    messages, tools = message_conversion.portable(request)
    options, turns = request.options, list[Json]()
    for message in message_conversion.between_user_turns(messages):
        role = "assistant" if message.role == "assistant" else "user"
        message_conversion.add_turn(turns, role, "content", _blocks(message, target))
    sampling: Json = {key: options[key] for key in ("temperature", "top_p") if key in options}
    body: Json = {
        "model": target.id,
        "stream": True,
        "max_tokens": options.get("max_tokens", _MAX_TOKENS),
        "messages": turns,
        **sampling,
    }
    if request.system.strip():
        body["system"] = request.system
    if tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in tools
        ]
        if (choice := request.tool_choice) and choice.name:
            body["tool_choice"] = {"type": "tool", "name": message_conversion.chosen_tool(request)}
        elif choice:
            body["tool_choice"] = {"type": "any" if choice.mode == "required" else "none"}
    if stops := message_conversion.stop_sequences(request):
        body["stop_sequences"] = stops
    # Writing to the cache costs extra, so do it only if the prefix will be sent again.
    if target.settings.get("cache") != "off" and request.is_worth_caching():
        body["cache_control"] = {"type": "ephemeral"}
    output: Json = {}
    if thinking := _thinking(target, request):
        body["thinking"] = thinking
    if thinking.get("type") == "adaptive" and (effort := options.get("effort")):
        output["effort"] = "low" if effort == "minimal" else effort
    if request.schema is not None:
        try:
            output["format"] = {"type": "json_schema", "schema": reduce(request.schema)}
        except InexpressibleSchema:
            body["system"] = json_answers.with_schema_in_prompt(request).system
    if output:
        body["output_config"] = output
    version = target.settings.get("api_version", _SAMPLING_VERSION if sampling else _VERSION)
    beta = {"anthropic-beta": _UPDATES_BETA} if thinking.get("display") == "updates" else {}
    return Payload("/messages", body, {"anthropic-version": version} | beta, "/v1")


def _usage_of(counts: Json) -> Usage:
    """The API's `input_tokens` exclude the cache, and its totals exclude a compaction's tokens."""
    iterations = counts.get("iterations") or []
    parts = [counts, *(part for part in iterations if part.get("type") == "compaction")]

    def total(tables: list[Json], key: str) -> int | None:
        known = [count for table in tables if (count := token_count(table.get(key))) is not None]
        return sum(known) if known else None

    fresh, read, written, output = (
        total(parts, f"{key}_tokens")
        for key in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    writes = [part.get("cache_creation") or {} for part in parts]
    tools = dict(counts.get("server_tool_use") or {})
    searches = token_count(tools.pop("web_search_requests", None))
    tools.pop("web_fetch_requests", None)  # They cost only their tokens.
    tier = "fast" if counts.get("speed") == "fast" else tier_of(counts.get("service_tier"))
    has_other_model = any(part.get("type") not in ("message", "compaction") for part in iterations)
    return Usage(
        None if fresh is None else fresh + (read or 0) + (written or 0),
        output,
        cached_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=total([counts.get("output_tokens_details") or {}], "thinking_tokens"),
        hour_cache_write_tokens=total(writes, "ephemeral_1h_input_tokens") or None,
        searches=searches or None,
        tier=tier,
        is_lower_bound=has_other_model
        or any(tools.values())
        or counts.get("inference_geo") == "us",
    )


@dataclass
class _ContentBlock:
    fields: Json
    start: int
    """The offset in the answer at which this block's text begins."""
    body: TextBuffer = field(default_factory=TextBuffer)
    """The block's thinking, or its tool input."""


class _AnthropicDecoder(ReplyBuilder):
    def __init__(self, target: ModelTarget, request: Request) -> None:
        super().__init__(request)
        self._target = target
        self._blocks: list[_ContentBlock] = []
        self._open: dict[int | None, _ContentBlock] = {}
        self._counts: Json = {}
        asked = () if request.native else _thinking(target, request).values()
        # In these two modes, the only thinking that has text is a remark for the user.
        self._has_remarks = "updates" in asked or "between_tools" in asked

    def handle_event(self, event: Json, name: str) -> None:
        kind = event.get("type") or name
        if kind in ("message", "message_start"):
            message = event.get("message") or event
            for block in message.get("content") or ():
                self._start(block, None)
            self._update_totals(message, message.get("usage"))
        elif kind == "content_block_start":
            self._start(event["content_block"], event.get("index"))
        elif kind == "content_block_delta":
            self._delta(event["delta"], event.get("index"))
        elif kind == "message_delta":
            self._update_totals(event.get("delta") or {}, event.get("usage"))
        elif kind == "message_stop":
            self.stop, self.ended = self.stop or "end", True

    def _start(self, fields: Json, index: int | None) -> _ContentBlock:
        self.count()
        last = self._blocks[-1] if self._blocks else None
        if self._has_remarks and last and last.fields["type"] == "thinking" and last.body:
            self.add_text("\n")
        block = self._open[index] = self._open[None] = _ContentBlock(dict(fields), len(self.text))
        self._blocks.append(block)
        if fields["type"] == "text":
            self.add_text(fields.get("text"))
        self._add_thinking(block, fields.get("thinking"))
        return block

    def _add_thinking(self, block: _ContentBlock, piece: str | None) -> None:
        (self.add_text if self._has_remarks else self.add_reasoning)(block.body.add(piece or ""))

    def _delta(self, delta: Json, index: int | None) -> None:
        kind = "thinking" if "thinking" in delta else "text"
        block = self._open.get(index) or self._start({"type": kind}, index)
        self.add_text(delta.get("text"))
        self._add_thinking(block, delta.get("thinking"))
        self.count(len(block.body.add(delta.get("partial_json") or "")))
        if delta.get("signature"):
            block.fields["signature"] = delta["signature"]

    def _update_totals(self, message: Json, usage: Json | None) -> None:
        if message.get("stop_reason"):
            self.end(message["stop_reason"], _STOPS, "other")
            details = message.get("stop_details") or {}
            self.reason = str(details.get("explanation") or details.get("category") or self.reason)
        # The counts are running totals.
        self._counts |= {key: value for key, value in (usage or {}).items() if value is not None}
        self.usage = _usage_of(self._counts)

    def _call_in(self, block: _ContentBlock) -> Call:
        arguments = block.body.value() or block.fields.get("input")
        return self.call(block.fields.get("id"), block.fields["name"], arguments)

    def provider_calls(self) -> list[Call]:
        return [self._call_in(b) for b in self._blocks if b.fields["type"].endswith("_tool_use")]

    def calls_and_state(self) -> tuple[list[Call], Opaque | None]:
        calls, state = [], list[Json]()
        ends = [block.start for block in self._blocks[1:]]
        for block, end in zip(self._blocks, [*ends, None], strict=False):
            fields = block.fields
            if fields["type"] == "tool_use":
                calls.append(self._call_in(block))
                state.append({"type": "tool_use"})
            elif fields["type"] == "thinking":
                state.append({"signature": ""} | fields | {"thinking": block.body.value()})
            elif fields["type"] == "redacted_thinking":
                state.append(fields)
            elif (text := self.text.value(block.start, end)).strip():
                state.append({"type": "text", "text": text})
        needed = any(block["type"] in _THINKING_BLOCKS for block in state)
        return calls, self._target.wrap_state(state) if needed else None


decoder = _AnthropicDecoder


def list_request(settings: Json, cursor: str) -> Payload:
    after = f"&after_id={quote(cursor, safe='')}" if cursor else ""
    headers = {"anthropic-version": settings.get("api_version", _VERSION)}
    return Payload(f"/models?limit=1000{after}", None, headers, "/v1")


def parse_list(page: Any) -> tuple[list[ListedModel], str]:
    models, cursor = model_list.parse_list(page)
    for model, entry in zip(models, page["data"], strict=True):
        model.window = token_count(entry.get("max_input_tokens")) or model.window
        limit = token_count(entry.get("max_tokens"))
        model.max_tokens = min(limit, _MAX_LISTED_TOKENS) if limit else None
        model.max_output = limit or model.max_output
        model.chats &= entry.get("lifecycle") != "retired"
    return models, cursor


def _count_request(call: Payload) -> Payload:
    return replace(call, path=f"{call.path}/count_tokens")


def _parse_count(answer: Any) -> int:
    return frames.convert(answer.get("input_tokens"), int, "the count")


FEATURES = DriverFeatures(
    listed_max_tokens=_MAX_LISTED_TOKENS,
    counting=CountingApi(_count_request, _parse_count),
    model_settings=_MODEL_SETTINGS,
)
