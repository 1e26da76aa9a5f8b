"""OpenAI's Chat Completions, which most compatible servers speak too, each in its own way."""

import json
from dataclasses import dataclass, field

from cortexfs.abi import frames
from cortexfs.abi.events import Usage
from cortexfs.abi.messages import Call, Message, Opaque, Request
from cortexfs.models import failures
from cortexfs.models.drivers import history
from cortexfs.models.drivers.base import Json, ModelTarget, Payload
from cortexfs.models.drivers.listing import list_request as list_request
from cortexfs.models.drivers.listing import listed as listed
from cortexfs.models.drivers.reply_builder import ReplyBuilder, count, parse_arguments
from cortexfs.models.protocol import Stop

KEY_HEADER = "authorization"

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "safety", "refusal", "recitation"), "refusal"),
}
_FAILED = ("error", "abort", "insufficient_system_resource")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_OPEN, _CLOSE = "<think>", "</think>"


def _message(message: Message, target: ModelTarget) -> Json:
    encoded: Json = {"role": message.role, "content": message.content}
    if message.role == "tool":
        encoded["tool_call_id"] = message.tool_call_id
    elif message.images:
        encoded["content"] = [{"type": "text", "text": message.content}] * bool(message.content) + [
            {"type": "image_url", "image_url": {"url": history.data_url(image)}}
            for image in message.images
        ]
    state = target.unseal(message) or {}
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
    joined: list[Message] = []
    for message in history.between_user_turns(messages):
        if joined and message.role == joined[-1].role == "user":
            last = joined.pop()
            text = f"{last.content}\n\n{message.content}"
            message = Message("user", text, last.images + message.images)
        joined.append(message)
    return joined


def encode(target: ModelTarget, request: Request) -> Payload:
    settings = target.settings
    messages, tools = history.portable(request)
    messages = history.images_after_results(messages)
    if settings.get("alternate") == "on":
        messages = _alternating(messages)
    system = [Message("system", request.system)] if request.system else []
    body: Json = {
        "model": target.id,
        "stream": True,
        "messages": [_message(one, target) for one in system + messages],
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
    renamed = {
        "max_tokens": settings.get("token_field", "max_tokens"),
        "effort": "reasoning_effort",
    }
    body |= {renamed.get(key, key): value for key, value in request.options.items()}
    if request.schema is not None:
        schema = {"name": "answer", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    # Of the models behind a router, only Anthropic's must be asked to cache.
    if settings.get("cache") == "on" and "claude" in target.id and request.recurs():
        body["cache_control"] = {"type": "ephemeral"}
    return Payload("/chat/completions", body)


def _first(table: Json, *keys: str) -> int | None:
    return next((n for key in keys if (n := count(table.get(key))) is not None), None)


def usage_of(given: Json) -> Usage:
    """Servers mix the names of Chat Completions and Responses, and flatten the details."""
    for side in ("prompt", "completion", "input", "output"):
        given = given | (given.get(f"{side}_tokens_details") or {})
    return Usage(
        _first(given, "prompt_tokens", "input_tokens"),
        _first(given, "completion_tokens", "output_tokens"),
        _first(given, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"),
        _first(given, "cache_write_tokens", "cache_creation_input_tokens"),
        _first(given, "reasoning_tokens"),
    )


@dataclass
class _OpenCall:
    id: str
    index: int | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    def is_whole(self) -> bool:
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
        # Where we are in an answer that may open with its reasoning between tags.
        self._place, self._held = "start", ""

    def take(self, event: Json, name: str) -> None:
        choices = [one for one in event.get("choices") or () if one and not one.get("index")]
        for holder in (event, event.get("x_groq") or {}, *choices):
            if holder.get("usage"):
                self.usage = usage_of(holder["usage"])
        for choice in choices[:1]:
            reason = choice.get("finish_reason") or ""
            if choice.get("error") or reason in _FAILED:
                raise failures.reported(choice if choice.get("error") else f"it ended in {reason}")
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
                self.think(delta[key])
                break
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        content = delta.get("content") or []
        for part in content if isinstance(content, list) else [content]:
            if isinstance(part, str):
                self._content(part)
            elif thought := part.get("thinking"):
                pieces = [thought] if isinstance(thought, str) else [p["text"] for p in thought]
                self.think("".join(pieces))
            else:
                self._content(part.get("text") or "")
        if delta.get("refusal"):
            self._refused = True
            self.say(delta["refusal"])
        fragments = delta.get("tool_calls") or []
        for fragment in fragments if isinstance(fragments, list) else [fragments]:
            self._add_call(fragment)
        if delta.get("function_call"):
            self._add_call({"function": delta["function_call"]})

    def _content(self, piece: str) -> None:
        if self._place == "answer":
            return self.say(piece)
        self._held += piece
        if self._place == "start":
            if self._held.lstrip().startswith(_OPEN):
                self._place, self._held = "thought", self._held.lstrip().removeprefix(_OPEN)
            elif not _OPEN.startswith(self._held.lstrip()):
                return self._release()
        if self._place == "thought":
            thought, closed, rest = self._held.partition(_CLOSE)
            if closed:
                self._place = "after"
            else:
                thought, rest = thought[: -len(_CLOSE)], thought[-len(_CLOSE) :]
            self.think(thought)
            self._held = rest
        if self._place == "after":
            self._held = self._held.lstrip()
            if self._held:
                self._release()
        return None

    def _release(self) -> None:
        (self.think if self._place == "thought" else self.say)(self._held)
        self._place, self._held = "answer", ""

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not last or not same or "data" in detail:
            self._details.append(dict(detail))
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def _call_for(self, call_id: str, index: int | None, name: str, text: str) -> _OpenCall | None:
        """Ids may be missing, repeated or new in each fragment; indexes missing or always 0."""
        placed = [call for call in self._calls if index is None or call.index in (index, None)]
        named = [call for call in placed if call_id and call.id == call_id]
        if named or not placed:
            # A fragment that names nothing cannot open a call, whatever its index.
            continues = text and not (name or call_id) and self._calls
            if continues and not self._calls[-1].is_whole():
                return self._calls[-1]
            return named[-1] if named else None
        last = placed[-1]
        if not name or not last.name:
            return last
        return None if call_id or last.is_whole() else last

    def _add_call(self, fragment: Json) -> None:
        function = fragment.get("function") or fragment
        call_id, index = str(fragment.get("id") or ""), count(fragment.get("index"))
        name, given = function.get("name") or "", function.get("arguments")
        text = given if isinstance(given, str) else "" if given is None else json.dumps(given)
        if not (call_id or name or text):
            return
        call = self._call_for(call_id, index, name, text)
        if call is None:
            self._calls.append(call := _OpenCall(call_id, index))
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        sent = "".join(call.arguments) if text.startswith('{"') else ""
        # Some send all the arguments so far each time. A nested object could look like that.
        if sent and text.startswith(sent) and not sent.rstrip().endswith((":", "[", ",")):
            call.arguments.clear()
        call.arguments.append(text)
        if fragment.get("extra_content"):
            call.extra = {"extra_content": fragment["extra_content"]}

    def parts(self) -> tuple[list[Call], Opaque | None]:
        calls = [self.call(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        state: Json = {}
        if self._details:
            state["fields"] = {"reasoning_details": self._details}
        elif self._reasoning_field:
            state["fields"] = {self._reasoning_field: self.reasoning.since()}
        if any(call.extra for call in self._calls):
            state["calls"] = [call.extra for call in self._calls]
        return calls, self._target.seal(state) if state else None


def decoder(target: ModelTarget, request: Request) -> ReplyBuilder:
    return _ChatDecoder(target, request)
