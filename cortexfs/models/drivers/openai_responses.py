"""OpenAI's Responses. Nothing is stored at the provider: each request replays the history."""

from dataclasses import dataclass, field

from cortexfs.abi import frames
from cortexfs.abi.messages import Call, Message, Opaque, Request
from cortexfs.models import failures
from cortexfs.models.drivers import history
from cortexfs.models.drivers.base import Json, ModelTarget, Payload
from cortexfs.models.drivers.listing import list_request as list_request
from cortexfs.models.drivers.listing import listed as listed
from cortexfs.models.drivers.openai_chat import usage_of
from cortexfs.models.drivers.reply_builder import ReplyBuilder
from cortexfs.models.protocol import Stop

KEY_HEADER = "authorization"

_STOPS: dict[str, Stop] = {
    "completed": "end",
    "max_output_tokens": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
}
_ENDINGS = ("completed", "incomplete", "failed", "cancelled", "done")
_THOUGHTS = ("reasoning_summary_text.delta", "reasoning_text.delta", "reasoning.delta")
_FEWEST_TOKENS = 16


def _assistant(message: Message, target: ModelTarget) -> list[Json]:
    calls = [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": frames.dumps(call.arguments),
        }
        for call in message.tool_calls
    ]
    text = {"type": "message", "role": "assistant", "content": message.content}
    items = [
        item | calls.pop(0) if item["type"] == "function_call" else item
        for item in target.unseal(message) or [text] * bool(message.content)
        if calls or item["type"] != "function_call"
    ]
    return items + calls


def _items(message: Message, target: ModelTarget) -> list[Json]:
    if message.role == "assistant":
        return _assistant(message, target)
    content: str | list[Json] = message.content
    if message.images:
        content = [{"type": "input_text", "text": message.content}] * bool(message.content) + [
            {"type": "input_image", "detail": "auto", "image_url": history.data_url(image)}
            for image in message.images
        ]
    if message.role == "tool":
        call_id = message.tool_call_id
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    return [{"role": "user", "content": content}]


def encode(target: ModelTarget, request: Request) -> Payload:
    messages, tools = history.portable(request)
    options = request.options
    body: Json = {
        "model": target.id,
        "stream": True,
        "store": False,
        "input": [item for message in messages for item in _items(message, target)],
    }
    if request.system:
        body["instructions"] = request.system
    if tools:
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": {"properties": {}} | tool.parameters,
                "strict": False,
            }
            for tool in tools
        ]
    body |= {key: options[key] for key in ("temperature", "top_p") if key in options}
    if "max_tokens" in options:
        body["max_output_tokens"] = max(options["max_tokens"], _FEWEST_TOKENS)
    if effort := options.get("effort"):
        body["reasoning"] = {"effort": effort}
        if effort != "none":
            body["reasoning"]["summary"] = "auto"
            body["include"] = ["reasoning.encrypted_content"]
    if request.schema is not None:
        form = {"type": "json_schema", "name": "answer", "schema": request.schema, "strict": False}
        body["text"] = {"format": form}
    return Payload("/responses", body)


@dataclass
class _Item:
    fields: Json
    index: int | None
    arguments: list[str] = field(default_factory=list)

    @property
    def ids(self) -> set[str]:
        return {self.fields[key] for key in ("id", "call_id") if self.fields.get(key)}


def _text_of(item: Json) -> str:
    content = item.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content)


class _ResponsesDecoder(ReplyBuilder):
    def __init__(self, target: ModelTarget, request: Request) -> None:
        super().__init__(request)
        self._target = target
        self._items: list[_Item] = []
        self._refused = False

    def take(self, event: Json, name: str) -> None:
        if "output" in event:
            return self._close(event, "completed")
        kind = (event.get("type") or name).removeprefix("response.")
        if kind in ("output_text.delta", "refusal.delta"):
            self._refused |= kind == "refusal.delta"
            self.say(event["delta"])
        elif kind in _THOUGHTS:
            self.think(event["delta"])
        elif kind == "output_text.done" and not self.text:
            self.say(event.get("text"))
        elif kind == "output_item.added":
            self._items.append(_Item(event["item"], event.get("output_index")))
        elif kind == "output_item.done":
            self._settle(event["item"], event.get("output_index"))
        elif kind.startswith("function_call_arguments."):
            calls = [item for item in self._items if item.fields["type"] == "function_call"]
            found = self._find(calls, {event.get("item_id", "")}, event.get("output_index"))
            if item := found or (calls[-1] if calls else None):
                item.arguments.append(event.get("delta") or "")
                item.fields["arguments"] = event.get("arguments")
        elif kind in _ENDINGS:
            self._close(event.get("response") or {}, kind)
        return None

    @staticmethod
    def _find(items: list[_Item], ids: set[str], index: int | None) -> _Item | None:
        """Some servers give no index, and some a new id in every event."""
        found = [item for item in items if item.ids & ids]
        found = found or [item for item in items if index is not None and item.index == index]
        return found[-1] if found else None

    def _settle(self, fields: Json, index: int | None) -> None:
        """An item's last form replaces its first, whose encrypted content may be partial."""
        final = _Item(fields, index)
        alike = [
            item
            for item in self._items
            if item.fields["type"] == fields["type"]
            and item.fields.get("call_id") in (None, fields.get("call_id"))
        ]
        if item := self._find(alike, final.ids, index):
            item.fields |= {key: value for key, value in fields.items() if value is not None}
        else:
            self._items.append(final)

    def _close(self, response: Json, kind: str) -> None:
        status = response.get("status") or kind
        if response.get("usage"):
            self.usage = usage_of(response["usage"])
        if response.get("error") or status in ("failed", "cancelled"):
            raise failures.reported(response.get("error") or f"the response has {status}")
        streamed = {item.fields["type"] for item in self._items}
        for fields in response.get("output") or ():
            known = self._find(self._items, _Item(fields, None).ids, None)
            if known or fields["type"] not in streamed:
                self._settle(fields, None)
        said = [item.fields for item in self._items if item.fields["type"] == "message"]
        text, shown = "".join(map(_text_of, said)), self.text.since()
        if text.startswith(shown):
            self.say(text[len(shown) :])
        parts = (part for item in said for part in item.get("content") or ())
        self._refused |= any(isinstance(part, dict) and part.get("refusal") for part in parts)
        reason = (response.get("incomplete_details") or {}).get("reason") or status
        reason = "completed" if reason == "done" else reason
        self.end("refusal" if self._refused else reason, _STOPS, "other")
        self.ended = True

    def parts(self) -> tuple[list[Call], Opaque | None]:
        calls, kept = [], []
        for item in self._items:
            fields = item.fields
            if fields["type"] == "function_call":
                arguments = fields.get("arguments") or "".join(item.arguments)
                call_id = fields.get("call_id") or fields.get("id")
                calls.append(self.call(call_id, fields["name"], arguments))
                kept.append({key: fields[key] for key in ("type", "id") if fields.get(key)})
            elif fields["type"] == "message":
                kept.append(fields)
            # Reasoning with only an id points at what we asked the provider not to store.
            elif fields["type"] == "reasoning" and (
                fields.get("encrypted_content") or fields.get("content")
            ):
                kept.append({key: value for key, value in fields.items() if key != "status"})
        needed = any(item["type"] == "reasoning" or item.get("phase") for item in kept)
        if not any(item["type"] == "reasoning" for item in kept):
            # An item's id is refused without the reasoning that came before it.
            kept = [_without_id(item) for item in kept]
        return calls, self._target.seal(kept) if needed else None


def _without_id(item: Json) -> Json:
    if item["type"] != "message":
        return {"type": item["type"]}
    phase = {"phase": item["phase"]} if item.get("phase") else {}
    return {"type": "message", "role": "assistant", "content": _text_of(item), **phase}


def decoder(target: ModelTarget, request: Request) -> ReplyBuilder:
    return _ResponsesDecoder(target, request)
