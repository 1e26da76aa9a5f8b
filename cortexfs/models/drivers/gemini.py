"""The driver for Google's generateContent API.

The last part of the base URL is the API version. `effort` becomes a thinking budget for Gemini 2,
and a thinking level for later models.
"""

from typing import Any
from urllib.parse import quote

from cortexfs.abi.events import Usage
from cortexfs.abi.messages import Call, Message, Opaque, Request
from cortexfs.models.drivers import message_conversion, model_list
from cortexfs.models.drivers.base import DriverFeatures, EmbeddingApi, Json, ModelTarget, Payload
from cortexfs.models.drivers.reply_builder import ReplyBuilder, fix_surrogates, token_count
from cortexfs.models.protocol import ListedModel, Stop

KEY_HEADER = "x-goog-api-key"
MISSING_OPTIONS: tuple[str, ...] = ()

_VERSION = "/v1beta"
_SIGNATURE = "thoughtSignature"
# Google requires this placeholder as the signature of a call that another model made.
_UNSIGNED = "skip_thought_signature_validator"
_BLOCKED = ("safety", "recitation", "blocklist", "prohibited_content", "spii", "image_safety")
_MALFORMED = ("malformed_function_call", "unexpected_tool_call", "malformed_response")
_STOPS: dict[str, Stop] = {
    "stop": "end",
    "max_tokens": "length",
    **dict.fromkeys(_BLOCKED, "refusal"),
    **dict.fromkeys(_MALFORMED, "malformed"),
}
_OPTIONS = {
    "temperature": "temperature",
    "top_p": "topP",
    "max_tokens": "maxOutputTokens",
    "seed": "seed",
}
# Gemini 2 takes a number of tokens, and later models a level.
_BUDGETS = {"minimal": 512, "low": 2048, "medium": 8192}


def _model_parts(message: Message, target: ModelTarget) -> list[Json]:
    if state := target.state_of(message):
        return list(state)
    calls: list[Json] = [
        {"functionCall": {"name": call.name, "args": call.arguments}} for call in message.tool_calls
    ]
    if calls:
        calls[0][_SIGNATURE] = _UNSIGNED
    return [{"text": message.content}, *calls] if message.content.strip() else calls


def _user_parts(message: Message) -> list[Json]:
    parts: list[Json] = [
        {"inlineData": {"mimeType": image.media_type, "data": message_conversion.base64_of(image)}}
        for image in message.images
    ]
    if message.content:
        parts.append({"text": message.content})
    return parts or [{"text": message_conversion.EMPTY}]


def _contents(messages: list[Message], target: ModelTarget) -> list[Json]:
    turns: list[Json] = []
    called: dict[str, Json] = {}
    for message in message_conversion.between_user_turns(
        message_conversion.images_after_results(messages)
    ):
        if message.role == "assistant":
            parts = _model_parts(message, target)
            calls = [part["functionCall"] for part in parts if "functionCall" in part]
            called = dict(zip((call.id for call in message.tool_calls), calls, strict=False))
            message_conversion.add_turn(turns, "model", "parts", parts)
        elif message.role == "tool":
            call = called.get(message.tool_call_id, {"name": message.name})
            result: Json = {key: call[key] for key in ("id", "name") if key in call}
            result["response"] = {"error" if message.is_error else "output": message.content}
            message_conversion.add_turn(turns, "user", "parts", [{"functionResponse": result}])
        elif turns and "functionResponse" in turns[-1]["parts"][0]:
            # A turn with tool results may contain nothing else, so start a new one.
            turns.append({"role": "user", "parts": _user_parts(message)})
        else:
            message_conversion.add_turn(turns, "user", "parts", _user_parts(message))
    return turns


def _thinking(model_id: str, effort: str) -> Json:
    if effort == "none":
        return {"thinkingBudget": 0}
    if "gemini-2" in model_id:
        return {"includeThoughts": True, "thinkingBudget": _BUDGETS.get(effort, 24576)}
    return {"includeThoughts": True, "thinkingLevel": "HIGH" if effort == "max" else effort.upper()}


def encode(target: ModelTarget, request: Request) -> Payload:
    messages, tools = message_conversion.portable(request)
    body: Json = {"contents": _contents(messages, target)}
    if request.system:
        body["systemInstruction"] = {"parts": [{"text": request.system}]}
    if tools:
        declared = [
            {
                "name": tool.name,
                "description": tool.description,
                "parametersJsonSchema": tool.parameters,
            }
            for tool in tools
        ]
        body["tools"] = [{"functionDeclarations": declared}]
        if choice := request.tool_choice:
            calling: Json = {"mode": "ANY" if choice.mode == "required" else "NONE"}
            if choice.name:
                calling["allowedFunctionNames"] = [message_conversion.chosen_tool(request)]
            body["toolConfig"] = {"functionCallingConfig": calling}
    config = {_OPTIONS[key]: value for key, value in request.options.items() if key in _OPTIONS}
    if stops := message_conversion.stop_sequences(request):
        config["stopSequences"] = stops
    if effort := request.options.get("effort"):
        config["thinkingConfig"] = _thinking(target.id, effort)
    if request.schema is not None:
        config |= {"responseMimeType": "application/json", "responseJsonSchema": request.schema}
    if config:
        body["generationConfig"] = config
    name = quote(target.id.removeprefix("models/"), safe="")
    return Payload(f"/models/{name}:streamGenerateContent?alt=sse", body, {}, _VERSION)


class _GeminiDecoder(ReplyBuilder):
    def __init__(self, target: ModelTarget, request: Request) -> None:
        super().__init__(request)
        self._target = target
        self._parts: list[Json] = []
        self._text_in_parts = 0

    def handle_event(self, event: Json, name: str) -> None:
        if usage := event.get("usageMetadata"):
            prompt, tools, answer, thought, cached = (
                token_count(usage.get(f"{key}TokenCount"))
                for key in ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent")
            )
            if prompt is not None:
                # Google omits a count that is zero.
                output = (answer or 0) + (thought or 0)
                self.usage = Usage(
                    prompt + (tools or 0), output, cached_tokens=cached, reasoning_tokens=thought
                )
        if reason := (event.get("promptFeedback") or {}).get("blockReason"):
            self.end(reason, {}, "refusal")
        for candidate in (event.get("candidates") or [])[:1]:
            if queries := (candidate.get("groundingMetadata") or {}).get("webSearchQueries"):
                self.usage.searches = len(queries)
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._part(part)
            if (reason := candidate.get("finishReason")) and "UNSPECIFIED" not in reason:
                self.end(reason, _STOPS, "other")

    def _part(self, part: Json) -> None:
        whole = "functionCall" in part or _SIGNATURE in part
        if whole:
            self._flush_text()
        (self.add_reasoning if part.get("thought") else self.add_text)(part.get("text"))
        if whole:
            self.count(len(str(part.get("functionCall"))))
            # A signed part must be sent back unchanged, and never merged with its neighbours.
            text = {"text": fix_surrogates(part["text"])} if part.get("text") else {}
            self._parts.append(part | text)
            self._text_in_parts = len(self.text)

    def _flush_text(self) -> None:
        if text := self.text.value(self._text_in_parts):
            self._parts.append({"text": text})
            self._text_in_parts = len(self.text)

    def calls_and_state(self) -> tuple[list[Call], Opaque | None]:
        given = [part["functionCall"] for part in self._parts if "functionCall" in part]
        calls = [self.call(call.get("id"), call["name"], call.get("args")) for call in given]
        is_signed = any(_SIGNATURE in part for part in self._parts)
        if not is_signed and not any("id" in call for call in given):
            return calls, None
        self._flush_text()
        return calls, self._target.wrap_state(self._parts)


decoder = _GeminiDecoder


def _embed_request(model_id: str, texts: list[str], fields: Json) -> Payload:
    name = model_id.removeprefix("models/")
    size = {"outputDimensionality": fields["dimensions"]} if "dimensions" in fields else {}
    items = [
        {"model": f"models/{name}", "content": {"parts": [{"text": t}]}, **size} for t in texts
    ]
    path = f"/models/{quote(name, safe='')}:batchEmbedContents"
    return Payload(path, {"requests": items}, {}, _VERSION)


def _parse_embeddings(answer: Any) -> Json:
    tokens = (answer.get("usageMetadata") or {}).get("promptTokenCount")
    return {"vectors": [item["values"] for item in answer["embeddings"]], "tokens": tokens}


def list_request(settings: Json, cursor: str) -> Payload:
    token = f"&pageToken={quote(cursor, safe='')}" if cursor else ""
    return Payload(f"/models?pageSize=1000{token}", None, {}, _VERSION)


def parse_list(page: Any) -> tuple[list[ListedModel], str]:
    entries = page["models"] if page else []  # With no models, the answer is an empty object.
    models = [
        ListedModel(
            entry["name"].removeprefix("models/"),
            token_count(entry.get("inputTokenLimit")) or None,
            chats="generateContent" in entry.get("supportedGenerationMethods", ["generateContent"])
            and model_list.sounds_like_chat(entry["name"]),
            max_output=token_count(entry.get("outputTokenLimit")) or None,
        )
        for entry in entries
    ]
    return models, str(page.get("nextPageToken") or "")


FEATURES = DriverFeatures(embedding=EmbeddingApi(_embed_request, _parse_embeddings))
