"""The routes of the front. Each model call is one request to the gateway."""

import base64
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from cachetools import LRUCache

from cortexfs.abi import frames
from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Delta, ReasoningDelta
from cortexfs.abi.limits import MIB
from cortexfs.abi.messages import Message, NativeRequest, Opaque, Request
from cortexfs.client.model_catalog import ModelObject
from cortexfs.http_api import provider_network
from cortexfs.http_api.access import ModelAccess
from cortexfs.http_api.error_responses import HttpError
from cortexfs.http_api.formats.anthropic_format import MessagesTranslation
from cortexfs.http_api.formats.base import Json, Translation, field, sse
from cortexfs.http_api.formats.openai_chat_format import ChatTranslation
from cortexfs.http_api.formats.openai_responses_format import ResponsesTranslation
from cortexfs.http_api.server import ClientRequest, Responder
from cortexfs.models import client, passthrough
from cortexfs.models.protocol import CountTokens, Embed, NativeEvent, Progress, Reply, TokenCount

_TRANSLATIONS: dict[str, type[Translation]] = {
    "/v1/chat/completions": ChatTranslation,
    "/v1/responses": ResponsesTranslation,
    "/v1/messages": MessagesTranslation,
}
_COUNT, _EMBEDDINGS, _MODELS = "/v1/messages/count_tokens", "/v1/embeddings", "/v1/models"
_MAX_STATE_BYTES = 16 * MIB
# A surrogate pair, half of one, or an escaped backslash.
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2})|\\)", re.IGNORECASE)
# A client may leave at once after one of these. So it waits until the call's usage is recorded.
_LAST_EVENTS = ("[DONE]", "message_stop", "response.completed", "response.incomplete")


class _Answer:
    """Writes one call's answer, from the provider's own events or else through the translation.

    The stream opens at its first event, so that an earlier failure still gets an HTTP status.
    """

    def __init__(self, translation: Translation, responder: Responder) -> None:
        self._translation = translation
        self._responder = responder
        self.is_native = self._is_translated = False
        self._held = b""

    def keep_alive(self) -> bytes:
        return self._translation.keep_alive(is_native=self.is_native)

    async def on_progress(self, events: Sequence[Progress]) -> None:
        pieces = []
        for event in events:
            # A fallback may pass through after the first model's reasoning was translated.
            if isinstance(event, NativeEvent) and not self._is_translated:
                self.is_native = True
                if not self._translation.is_stream:
                    self._held = event.data.encode()
                elif event.name in _LAST_EVENTS or event.data in _LAST_EVENTS:
                    self._held += sse(event.data.encode(), event.name)
                else:
                    pieces.append(sse(event.data.encode(), event.name))
            elif isinstance(event, Delta | ReasoningDelta) and not self.is_native:
                pieces.append(self._translation.add(event))
                self._is_translated |= bool(pieces[-1])
        if data := b"".join(pieces):
            await self._responder.events(data)

    async def finish(self, outcome: Reply | CtxError) -> None:
        translation, responder = self._translation, self._responder
        if isinstance(outcome, CtxError):
            if not responder.has_begun:
                raise outcome
            await responder.events(translation.fail(HttpError.of(outcome)), is_last=True)
        elif translation.is_stream:
            ending = self._held if self.is_native else translation.finish(outcome)
            await responder.events(ending, is_last=True)
        else:
            await responder.json(self._held or translation.whole(outcome))


def _parse(body: bytes) -> Json:
    """Parse a request. A JavaScript client that shortens a text may leave half of an emoji."""
    try:
        return frames.parse_object(body, "the request")
    except CtxError:
        mended = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], body)
        return frames.parse_object(mended, "the request")


def _listed(name: str, model: ModelObject, is_anthropic: bool) -> Json:
    if not is_anthropic:
        return {"id": name, "object": "model", "created": 0, "owned_by": model.provider.name}
    return {
        "id": name,
        "type": "model",
        "display_name": model.ref,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": model.read(ModelFile.window),
    }


def _embedding_texts(given: Any) -> list[str]:
    """Return a text for each input. For one that is given as tokens, it only tells the size."""
    is_one = isinstance(given, str) or (isinstance(given, list) and isinstance(given[0], int))
    inputs = frames.convert([given] if is_one else given, list[str | list[int]], "`input`")
    return [item if isinstance(item, str) else " token" * len(item) for item in inputs]


class Routes:
    """Answers the requests of one front. `ctx serve` has one, and so has each `ctx run`."""

    def __init__(self, access: ModelAccess) -> None:
        self._access = access
        # A model's signed reasoning, by the id of the tool call that it led to. Another API format
        # has no place for it, and some models need it back with the call's result.
        self._states: LRUCache[str, Opaque] = LRUCache(
            _MAX_STATE_BYTES, lambda state: len(frames.line(state))
        )

    async def answer(self, request: ClientRequest, responder: Responder) -> None:
        path = request.path.removesuffix("/")
        is_list = f"{path}/".startswith(f"{_MODELS}/")
        if not is_list and path not in (*_TRANSLATIONS, _COUNT, _EMBEDDINGS):
            known = ", ".join([*_TRANSLATIONS, _COUNT, _EMBEDDINGS, _MODELS])
            raise HttpError(404, f"there is no route {path[:100]!r}; the routes are {known}")
        if request.method != (method := "GET" if is_list else "POST"):
            raise HttpError(405, f"{path[:100]} takes only {method}")
        if is_list:
            name = unquote(path[len(_MODELS) + 1 :])
            return await responder.json(self._models(name, request.is_anthropic))
        body = _parse(request.body)
        model = self._access.choose(field(body, "model", str))
        if path == _EMBEDDINGS:
            return await responder.json(await self._embed(model, body))
        if not self._access.has_network():
            provider_network.remove(body)
        translation = _TRANSLATIONS.get(path, MessagesTranslation)(body)
        translation.model = model.id
        neutral = self._read(translation, request)
        if path == _COUNT:
            return await responder.json({"input_tokens": await self._count(model, neutral)})
        return await self._generate(model, neutral, translation, responder)

    def _read(self, translation: Translation, request: ClientRequest) -> Request:
        neutral = translation.read()
        for message in neutral.messages:
            if message.tool_calls:
                message.opaque = self._states.get(message.tool_calls[0].id)
        headers = {
            key: request.headers[key] for key in request.headers.keys() & passthrough.HEADERS
        }
        neutral.native = NativeRequest(
            translation.DRIVER,
            translation.body,
            headers,
            translation.problem,
            translation.allows_parallel_calls,
        )
        return neutral

    async def _generate(
        self, model: ModelObject, request: Request, translation: Translation, responder: Responder
    ) -> None:
        answer = _Answer(translation, responder)
        outcome: Reply | CtxError
        responder.keep_alive = answer.keep_alive if translation.is_stream else None
        try:
            outcome = await self._access.generate(model, request, answer.on_progress)
        except CtxError as error:
            outcome = error
        finally:
            responder.keep_alive = None
        if isinstance(outcome, Reply) and not answer.is_native:
            self._keep_state(outcome.message)
        await answer.finish(outcome)

    def _keep_state(self, reply: Message) -> None:
        if reply.tool_calls and reply.opaque:
            with suppress(ValueError):  # It is larger than the whole cache.
                self._states[reply.tool_calls[0].id] = reply.opaque

    async def _count(self, model: ModelObject, request: Request) -> int:
        message = CountTokens(model.below_root, request)
        return (await client.exchange(self._access.instance.gateway, message, TokenCount)).tokens

    async def _embed(self, model: ModelObject, body: Json) -> Json:
        if not body.get("input"):
            raise invalid("`input` is missing or empty")
        if (encoding := field(body, "encoding_format", str, "float")) not in ("float", "base64"):
            raise invalid("`encoding_format` must be float or base64")
        fields = {key: body[key] for key in body.keys() - {"model", "encoding_format"}}
        request = Embed(model.below_root, _embedding_texts(body["input"]), fields)
        answer = await self._access.embed(model, request)

        def encoded(vector: list[float]) -> list[float] | str:
            if encoding == "float":
                return vector
            return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()

        data = [
            {"object": "embedding", "index": index, "embedding": encoded(vector)}
            for index, vector in enumerate(answer.vectors)
        ]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), answer.tokens or 0)
        return {"object": "list", "data": data, "model": body["model"], "usage": usage}

    def _models(self, name: str, is_anthropic: bool) -> Json:
        if name:
            return _listed(name, self._access.resolve(name), is_anthropic)
        data = [_listed(*pair, is_anthropic) for pair in self._access.usable().items()]
        if not is_anthropic:
            return {"object": "list", "data": data}
        first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
        return {"data": data, "has_more": False, "first_id": first, "last_id": last}
