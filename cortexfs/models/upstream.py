"""The calls to providers, with their retries. This is the only code that holds a key."""

import json
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import msgspec
import trio

from cortexfs.abi import frames
from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Delta, Notice
from cortexfs.abi.limits import FRAME_BYTES
from cortexfs.abi.messages import Request
from cortexfs.abi.text import one_line
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import Object
from cortexfs.models import failures, secrets
from cortexfs.models.drivers import HTTP_DRIVERS, debug
from cortexfs.models.drivers.base import Driver, Json, ModelTarget, Payload
from cortexfs.models.failures import ProviderFailure
from cortexfs.models.local import LocalServers, listed_locally
from cortexfs.models.protocol import Embedding, Emit, ListedModel, Reply, unheard
from cortexfs.service.instance import Instance

if TYPE_CHECKING:
    from cortexfs.models.transport import Transport

T = TypeVar("T")

# httpx loads its own command line, with rich and pygments, unless that import fails.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

_RETRIES = 2
_MAX_PAGES = 1000
# After its last event a server has this long to end the body, which keeps the connection warm.
_LINGER_SECONDS = 0.25
_STALE_STATE = re.compile(r"signature|thinking.{0,3} block|encrypted.content|reasoning", re.I)
# A refusal's words, and the provider option that avoids it.
_ADAPTATIONS = (
    ("max_completion_tokens.{0,3} instead", "token_field", "max_completion_tokens"),
    ("stream_options", "stream_usage", "off"),
    ("roles must alternate", "alternate", "on"),
    ("cache_control", "cache", "off"),
)


def _adapted(
    cause: str, target: ModelTarget, request: Request
) -> tuple[ModelTarget, Request, str] | None:
    """A request that avoids what the provider has refused, and what was changed."""
    for pattern, key, value in _ADAPTATIONS:
        if target.settings.get(key) != value and re.search(pattern, cause):
            target = replace(target, settings=target.settings | {key: value})
            return target, request, f"with {key}={value}, which its .d/options can make the rule"
    if _STALE_STATE.search(cause) and any(map(target.unseal, request.messages)):
        messages = [msgspec.structs.replace(one, opaque=None) for one in request.messages]
        return target, msgspec.structs.replace(request, messages=messages), "without old reasoning"
    return None


def _attributed(error: CtxError, provider: str, key: str) -> ProviderFailure:
    """The failure as people see it: on one line, and without the key, which servers echo."""
    if not isinstance(error, ProviderFailure):
        error = failures.foreign(error.cause)
    cause = error.cause
    for form in {key, json.dumps(key)[1:-1]} - {""}:
        # A key of a few letters is a placeholder, and may be part of any word.
        cause = re.sub(
            re.escape(form) if len(key) > 7 else rf"\b{re.escape(form)}\b", "[key]", cause
        )
    remedy = error.remedy.replace("{provider}", provider)
    if error.code == "EACCES" and not key:
        remedy = f"it has no key; store one: ctx provider secret set {provider}"
    return ProviderFailure(
        error.code, one_line(f"{provider} {cause}", 400), remedy, error.retry, error.hint
    )


async def _retrying(provider: Object, attempt: Callable[[], Awaitable[T]], emit: Emit) -> T:
    retries = provider.read(ProviderFile.options).get("retries", _RETRIES)
    for number in range(retries):
        try:
            return await attempt()
        except ProviderFailure as failure:
            if not failure.retry:
                raise
            wait = failure.wait(number)
            await emit(
                [Notice(f"{failure.cause}; retry {number + 1} of {retries} in {wait:.1f} s")]
            )
        await trio.sleep(wait)
    return await attempt()


class Upstream:
    def __init__(self, instance: Instance, local: LocalServers) -> None:
        self._instance = instance
        self._local = local

    def secret_of(self, provider: Object) -> secrets.Secret | None:
        return secrets.load(self._instance, provider)

    @cached_property
    def _transport(self) -> "Transport":
        # httpx is much of the gateway's start, and --help or a debug model needs none of it.
        from cortexfs.models.transport import Transport

        return Transport()

    @asynccontextmanager
    async def _open(
        self, provider: Object, driver: Driver, payload: Payload, socket: str = ""
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """A good response's body. Every failure within, ours or theirs, leaves without the key."""
        from cortexfs.models.transport import HttpRequest

        url = "http://localhost/v1" if socket else provider.read(ProviderFile.url)
        if not url:
            raise invalid(f"{provider.name} has no URL", f"write it to {provider.folder}/url")
        settings = provider.read(ProviderFile.options)
        key = "" if socket else secrets.key_for(self.secret_of(provider), provider, url)
        headers = {"content-type": "application/json"} | payload.headers
        if key:
            header = settings.get("key_header", driver.KEY_HEADER)
            headers[header] = f"Bearer {key}" if header == "authorization" else key
        url += "" if re.search(r"[^/]/v[0-9]\w*(/|$)", url) else payload.version
        body = msgspec.json.encode(payload.body) if payload.body else None
        try:
            exchange = HttpRequest(url + payload.path, headers, body, settings, socket)
            async with self._transport.open(exchange) as chunks:
                yield chunks
            return
        except CtxError as error:
            failure = error
        except (TypeError, AttributeError, LookupError, UnicodeError):
            failure = failures.foreign("a reply of another shape")
        raise _attributed(failure, provider.name, key)

    async def _stream(
        self, provider: Object, target: ModelTarget, request: Request, emit: Emit, socket: str
    ) -> Reply:
        driver = HTTP_DRIVERS[target.driver]
        draft = driver.decoder(target, request)
        try:
            async with self._open(provider, driver, driver.encode(target, request), socket) as body:
                try:
                    while not draft.ended:
                        chunk = await anext(body, b"")
                        if progress := draft.feed(chunk):
                            await emit(progress)
                        draft.ended |= not chunk
                    with trio.move_on_after(_LINGER_SECONDS):
                        await anext(body, b"")
                except ProviderFailure:
                    if draft.stop is None and not draft.ended:
                        raise
                reply = draft.finish()
                reply.reason = one_line(reply.reason, 40)
                return reply
        except ProviderFailure as failure:
            # A second answer would repeat what the caller already has.
            if draft.text:
                raise CtxError(failure.code, failure.cause, failure.remedy) from None
            raise

    async def generate(
        self, model: ModelObject, request: Request, emit: Emit, agent: str = ""
    ) -> Reply:
        provider = model.provider
        name = model.read(ModelFile.driver) or provider.read(ProviderFile.driver)
        if name == "debug":
            reply = debug.answer(model.id, request)
            if reply.message.content:
                await emit([Delta(reply.message.content)])
            return reply
        target = ModelTarget(model.ref, model.id, name, provider.read(ProviderFile.options))

        async def attempt() -> Reply:
            async with AsyncExitStack() as stack:
                socket = ""
                if provider.read(ProviderFile.gguf):
                    socket = await stack.enter_async_context(self._local.serving(model, emit))
                return await self._stream(provider, target, request, emit, socket)

        while True:
            try:
                return await _retrying(provider, attempt, emit)
            except ProviderFailure as failure:
                refused = failure.code in ("EIO", "EAGAIN")
                if not refused or not (change := _adapted(failure.cause, target, request)):
                    raise
                target, request, how = change
                model.log(f"{failure.cause}; sending it again {how}")

    async def _page(
        self, provider: Object, driver: Driver, cursor: str
    ) -> tuple[list[ListedModel], str]:
        from cortexfs.models.transport import read_body

        payload = driver.list_request(provider.read(ProviderFile.options), cursor)
        async with self._open(provider, driver, payload) as chunks:
            data = await read_body(chunks, FRAME_BYTES)
            try:
                page = frames.parse(data, "the list")
            except CtxError:
                raise failures.foreign(failures.describe(data)) from None
            if isinstance(page, dict) and failures.is_error(page):
                raise failures.reported(page)
            return driver.listed(page)

    async def embed(self, model: ModelObject, texts: list[str]) -> Embedding:
        """By OpenAI's /embeddings, which llama.cpp, Ollama and vLLM also serve."""
        from cortexfs.models.transport import read_body

        provider = model.provider
        name = model.read(ModelFile.driver) or provider.read(ProviderFile.driver)
        if not name.startswith("openai") or provider.read(ProviderFile.gguf):
            raise invalid(
                f"{model.ref} cannot give embeddings",
                "use a provider with a base URL and the openai-chat or openai-responses driver",
            )
        payload = Payload("/embeddings", {"model": model.id, "input": texts})

        async def attempt() -> Embedding:
            async with self._open(provider, HTTP_DRIVERS[name], payload) as chunks:
                data = await read_body(chunks, FRAME_BYTES)
                try:
                    answer = frames.parse(data, "the answer")
                    items = sorted(answer["data"], key=lambda item: item.get("index", 0))
                    found: Json = {"vectors": [item["embedding"] for item in items]}
                    found["tokens"] = (answer.get("usage") or {}).get("prompt_tokens")
                    embedding = frames.convert(found, Embedding, "the answer")
                except (CtxError, KeyError):
                    raise failures.foreign(failures.describe(data)) from None
                if len(items) != len(texts) or len(set(map(len, embedding.vectors))) > 1:
                    raise failures.foreign("vectors that do not match the texts")
                return embedding

        return await _retrying(provider, attempt, unheard)

    async def list_models(self, provider: Object) -> list[ListedModel]:
        name = provider.read(ProviderFile.driver)
        if name == "debug":
            return [ListedModel("echo"), ListedModel("tool")]
        if path := provider.read(ProviderFile.gguf):
            return [listed_locally(path)]
        models: dict[str, ListedModel] = {}
        cursors = [""]

        async def page() -> tuple[list[ListedModel], str]:
            return await self._page(provider, HTTP_DRIVERS[name], cursors[-1])

        while len(cursors) <= _MAX_PAGES:
            found, cursor = await _retrying(provider, page, unheard)
            models |= {model.id: model for model in found}
            if not cursor:
                return list(models.values())
            if cursor in cursors:
                break
            cursors.append(cursor)
        raise CtxError(
            "EPROTO", f"the list of {provider.name} never ends", "name the models with --model ID"
        )
