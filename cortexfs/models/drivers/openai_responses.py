"""The driver for OpenAI's Responses API.

Nothing is stored at the provider, so each request contains the whole history.
"""

from dataclasses import dataclass, field

from cortexfs.abi import frames
from cortexfs.abi.messages import PDF, Call, Image, Message, Opaque, Request
from cortexfs.models import failures
from cortexfs.models.drivers import message_conversion, responses_calls
from cortexfs.models.drivers.base import DriverFeatures, Json, ModelTarget, Payload
from cortexfs.models.drivers.model_list import list_request as list_request
from cortexfs.models.drivers.model_list import parse_list as parse_list
from cortexfs.models.drivers.openai_chat import EMBEDDING, usage_of
from cortexfs.models.drivers.reply_builder import ReplyBuilder
from cortexfs.models.protocol import Stop

KEY_HEADER = "authorization"
MISSING_OPTIONS: tuple[str, ...] = ("seed", "stop")
_CHARGED_CALLS = ("file_search_call", "code_interpreter_call", "image_generation_call")
FEATURES = DriverFeatures(embedding=EMBEDDING)

_STOPS: dict[str, Stop] = {
    "completed": "end",
    "max_output_tokens": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
}
_ENDINGS = ("completed", "incomplete", "failed", "cancelled", "done")
_REASONING_EVENTS = ("reasoning_summary_text.delta", "reasoning_text.delta", "reasoning.delta")
_MIN_OUTPUT_TOKENS = 16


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
        for item in target.state_of(message) or ([text] if message.content else [])
        if calls or item["type"] != "function_call"
    ]
    return items + calls


def _attachment(file: Image) -> Json:
    if file.media_type == PDF:
        return {
            "type": "input_file",
            "filename": "a.pdf",
            "file_data": message_conversion.data_url(file),
        }
    return {"type": "input_image", "detail": "auto", "image_url": message_conversion.data_url(file)}


def _items(message: Message, target: ModelTarget) -> list[Json]:
    if message.role == "assistant":
        return _assistant(message, target)
    content: str | list[Json] = message.content
    if message.images:
        text = [{"type": "input_text", "text": message.content}] if message.content else []
        content = text + list(map(_attachment, message.images))
    if message.role == "tool":
        call_id = message.tool_call_id
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    return [{"role": "user", "content": content}]


def encode(target: ModelTarget, request: Request) -> Payload:
    messages, tools = message_conversion.portable(request)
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
        if choice := request.tool_choice:
            function = {"type": "function", "name": message_conversion.chosen_tool(request)}
            body["tool_choice"] = function if choice.name else choice.mode
    body |= {key: options[key] for key in ("temperature", "top_p") if key in options}
    if "max_tokens" in options:
        body["max_output_tokens"] = max(options["max_tokens"], _MIN_OUTPUT_TOKENS)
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
    """An output item, such as a message or a tool call, whose events are still arriving."""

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

    def handle_event(self, event: Json, name: str) -> None:
        if "output" in event:
            return self._close(event, "completed")
        kind = (event.get("type") or name).removeprefix("response.")
        if kind.startswith("output_item."):
            self.count()
        if kind in ("output_text.delta", "refusal.delta"):
            self._refused |= kind == "refusal.delta"
            self.add_text(event["delta"])
        elif kind in _REASONING_EVENTS:
            self.add_reasoning(event["delta"])
        elif kind == "output_text.done" and not self.text:
            self.add_text(event.get("text"))
        elif kind == "output_item.added":
            self._items.append(_Item(event["item"], event.get("output_index")))
        elif kind == "output_item.done":
            self._finish_item(event["item"], event.get("output_index"))
        elif kind.startswith("function_call_arguments."):
            calls = [item for item in self._items if item.fields["type"] == "function_call"]
            found = self._find(calls, {event.get("item_id", "")}, event.get("output_index"))
            if item := found or (calls[-1] if calls else None):
                self.count(len(event.get("delta") or ""))
                item.arguments.append(event.get("delta") or "")
                item.fields["arguments"] = event.get("arguments")
        elif kind.endswith(".delta") and "_call_" in kind and "image" not in kind:
            self.count(len(event.get("delta") or ""))  # Or a long call would seem to have stalled.
        elif kind in _ENDINGS:
            self._close(event.get("response") or {}, kind)
        return None

    @staticmethod
    def _find(items: list[_Item], ids: set[str], index: int | None) -> _Item | None:
        """Find an item by id, else by index. Some servers give no index, and some change the id."""
        found = [item for item in items if item.ids & ids]
        found = found or [item for item in items if index is not None and item.index == index]
        return found[-1] if found else None

    def _finish_item(self, fields: Json, index: int | None) -> None:
        """Update an item to its final form. The first form's encrypted content may be partial."""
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
            self.usage = usage_of(response["usage"], response.get("service_tier"))
            kinds = [item.get("type") for item in response.get("output") or ()]
            self.usage.searches = kinds.count("web_search_call") or None
            self.usage.is_lower_bound |= any(kind in _CHARGED_CALLS for kind in kinds)
        if response.get("error") or status in ("failed", "cancelled"):
            raise failures.from_stream(response.get("error") or f"the response has {status}")
        streamed = {item.fields["type"] for item in self._items}
        for fields in response.get("output") or ():
            known = self._find(self._items, _Item(fields, None).ids, None)
            if known or fields["type"] not in streamed:
                self._finish_item(fields, None)
        messages = [item.fields for item in self._items if item.fields["type"] == "message"]
        text, shown = "".join(map(_text_of, messages)), self.text.value()
        if text.startswith(shown):
            self.add_text(text[len(shown) :])
        parts = (part for item in messages for part in item.get("content") or ())
        self._refused |= any(isinstance(part, dict) and part.get("refusal") for part in parts)
        reason = (response.get("incomplete_details") or {}).get("reason") or status
        reason = "completed" if reason == "done" else reason
        self.end("refusal" if self._refused else reason, _STOPS, "other")
        self.ended = True

    def provider_calls(self) -> list[Call]:
        forms = ((item.fields, responses_calls.provider_call(item.fields)) for item in self._items)
        return [self.call(fields.get("id"), *form) for fields, form in forms if form]

    def calls_and_state(self) -> tuple[list[Call], Opaque | None]:
        calls, state = [], []
        for item in self._items:
            fields = item.fields
            if fields["type"] == "function_call":
                fields["arguments"] = fields.get("arguments") or "".join(item.arguments)
                state.append({key: fields[key] for key in ("type", "id") if fields.get(key)})
            if form := responses_calls.client_call(fields):
                calls.append(self.call(fields.get("call_id") or fields.get("id"), *form))
            elif fields["type"] == "message":
                state.append(fields)
            # Reasoning with only an id refers to data that we asked the provider not to store.
            elif fields["type"] == "reasoning" and (
                fields.get("encrypted_content") or fields.get("content")
            ):
                state.append({key: value for key, value in fields.items() if key != "status"})
        needed = any(item["type"] == "reasoning" or item.get("phase") for item in state)
        if not any(item["type"] == "reasoning" for item in state):
            # The API rejects an item's id without the reasoning that preceded it.
            state = [_without_id(item) for item in state]
        return calls, self._target.wrap_state(state) if needed else None


def _without_id(item: Json) -> Json:
    if item["type"] != "message":
        return {"type": item["type"]}
    phase = {"phase": item["phase"]} if item.get("phase") else {}
    return {"type": "message", "role": "assistant", "content": _text_of(item), **phase}


decoder = _ResponsesDecoder
