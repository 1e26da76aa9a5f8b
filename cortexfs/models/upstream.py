"""Call providers, with retries. This is where a key is added to a request.

Keys are also loaded by the key broker, by `ctx provider` and by `ctx doctor`.
"""

import json
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cached_property, partial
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
from cortexfs.models.drivers import debug
from cortexfs.models.drivers.base import Driver, Json, ModelTarget, Payload
from cortexfs.models.drivers.registry import HTTP_DRIVERS
from cortexfs.models.failures import ProviderFailure
from cortexfs.models.llama_server import LocalServers, list_entry
from cortexfs.models.protocol import Embedding, Emit, ListedModel, Reply, ignore_progress
from cortexfs.service.activation import log
from cortexfs.service.instance import Instance

if TYPE_CHECKING:
    from cortexfs.models.transport import Transport

T = TypeVar("T")

# httpx imports its own command line, with rich and pygments, unless that import fails.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

_RETRIES = 2
_MAX_PAGES = 1000
# After its last event, a server has this long to end the body so the connection can be reused.
_LINGER_SECONDS = 0.25
_STALE_STATE = re.compile(r"signature|thinking.{0,3} block|encrypted.content|reasoning", re.I)
# A pattern in a provider's error, and the provider option and value that avoid that error.
_WORKAROUNDS = (
    ("max_completion_tokens.{0,3} instead", "token_field", "max_completion_tokens"),
    ("stream_options", "stream_usage", "off"),
    ("roles must alternate", "alternate", "on"),
    ("cache_control", "cache", "off"),
)


def _work_around(
    cause: str, target: ModelTarget, request: Request
) -> tuple[ModelTarget, Request, str] | None:
    """Return a target and request that avoid what the provider rejected, and say what changed."""
    for pattern, key, value in _WORKAROUNDS:
        if target.settings.get(key) != value and re.search(pattern, cause):
            target = replace(target, settings=target.settings | {key: value})
            return target, request, f"with {key}={value}, which its .d/options can make the rule"
    if _STALE_STATE.search(cause) and any(map(target.state_of, request.messages)):
        messages = [msgspec.structs.replace(message, opaque=None) for message in request.messages]
        return target, msgspec.structs.replace(request, messages=messages), "without old reasoning"
    return None


def _redacted(error: CtxError, provider: str, key: str) -> ProviderFailure:
    """Return the failure for display: one line that names the provider.

    The key is removed, because some servers echo it.
    """
    if not isinstance(error, ProviderFailure):
        error = failures.wrong_format(error.cause)
    cause = error.cause
    for form in {key, json.dumps(key)[1:-1]} - {""}:
        # A very short key is a placeholder, and may occur inside ordinary words.
        pattern = re.escape(form) if len(key) > 7 else rf"\b{re.escape(form)}\b"
        cause = re.sub(pattern, "[key]", cause)
    remedy = error.remedy.replace("{provider}", provider)
    if error.code == "EACCES" and not key:
        remedy = f"it has no key; store one: ctx provider secret set {provider}"
    cause = one_line(f"{provider} {cause}", 400)
    return ProviderFailure(error.code, cause, remedy, error.retry, error.hint)


async def _retrying(
    provider: Object, subject: str, attempt: Callable[[], Awaitable[T]], emit: Emit
) -> T:
    """Call `attempt` until it succeeds or may not be retried. `subject` names it in the log."""
    retries = provider.read(ProviderFile.options).get("retries", _RETRIES)
    number = 0
    while True:
        number, outcome = number + 1, "interrupted"
        try:
            result, outcome = await attempt(), "ok"
            return result
        except CtxError as error:
            outcome = error.code  # Its text is not logged, since it may quote the prompt.
            if not (isinstance(error, ProviderFailure) and error.retry and number <= retries):
                raise
            wait = error.wait(number - 1)
            await emit([Notice(f"{error.cause}; retry {number} of {retries} in {wait:.1f} s")])
        finally:
            log.debug("%s: attempt %d: %s", subject, number, outcome)
        await trio.sleep(wait)


class Upstream:
    """Sends requests to providers through their drivers. It knows nothing of limits or fallbacks.

    A gateway, or the shared proxy, owns one for its whole life, and with it the open connections.
    """

    def __init__(self, instance: Instance, local: LocalServers) -> None:
        self._instance = instance
        self._local = local

    def secret_of(self, provider: Object) -> secrets.Secret | None:
        return secrets.load(self._instance, provider)

    @cached_property
    def _transport(self) -> "Transport":
        # Importing httpx is much of the gateway's start-up, and --help and debug models do without.
        from cortexfs.models.transport import Transport

        return Transport()

    @asynccontextmanager
    async def _open(
        self, provider: Object, driver: Driver, payload: Payload, socket: str = ""
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Send a payload and provide the response body. The key is removed from any failure."""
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
            http_request = HttpRequest(url + payload.path, headers, body, settings, socket)
            async with self._transport.open(http_request) as chunks:
                yield chunks
            return
        except CtxError as error:
            failure = error
        except (TypeError, AttributeError, LookupError, UnicodeError):
            failure = failures.wrong_format("a malformed reply")
        raise _redacted(failure, provider.name, key)

    async def _stream(
        self, provider: Object, target: ModelTarget, request: Request, emit: Emit, socket: str
    ) -> Reply:
        driver = HTTP_DRIVERS[target.driver]
        builder = driver.decoder(target, request)
        try:
            async with self._open(provider, driver, driver.encode(target, request), socket) as body:
                try:
                    while not builder.ended:
                        chunk = await anext(body, b"")
                        if progress := builder.feed(chunk):
                            await emit(progress)
                        builder.ended |= not chunk
                    with trio.move_on_after(_LINGER_SECONDS):
                        await anext(body, b"")
                except ProviderFailure:
                    if builder.stop is None and not builder.ended:
                        raise
                reply = builder.finish()
                reply.reason = one_line(reply.reason, 40)
                return reply
        except ProviderFailure as failure:
            # Do not retry: a second answer would repeat the text that the caller already has.
            if builder.text:
                raise CtxError(failure.code, failure.cause, failure.remedy) from None
            raise

    async def generate(
        self, model: ModelObject, request: Request, emit: Emit, agent: str = ""
    ) -> Reply:
        """Return the model's reply. If the provider rejects a field, try again without it."""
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
                return await _retrying(provider, model.ref, attempt, emit)
            except ProviderFailure as failure:
                rejected = failure.code in ("EIO", "EAGAIN")
                if not rejected or not (change := _work_around(failure.cause, target, request)):
                    raise
                target, request, how = change
                model.log(f"{failure.cause}; sending it again {how}")

    async def _list_page(
        self, provider: Object, driver: Driver, cursor: str
    ) -> tuple[list[ListedModel], str]:
        from cortexfs.models.transport import read_body

        payload = driver.list_request(provider.read(ProviderFile.options), cursor)
        async with self._open(provider, driver, payload) as chunks:
            data = await read_body(chunks, FRAME_BYTES)
            try:
                page = frames.parse(data, "the list")
            except CtxError:
                raise failures.wrong_format(failures.describe(data)) from None
            if isinstance(page, dict) and failures.is_error(page):
                raise failures.from_stream(page)
            return driver.parse_list(page)

    async def embed(self, model: ModelObject, texts: list[str]) -> Embedding:
        """Embed texts through OpenAI's /embeddings, which llama.cpp, Ollama and vLLM also serve."""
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
                    raise failures.wrong_format(failures.describe(data)) from None
                if len(items) != len(texts) or len(set(map(len, embedding.vectors))) > 1:
                    raise failures.wrong_format("vectors that do not match the texts")
                return embedding

        return await _retrying(provider, model.ref, attempt, ignore_progress)

    async def list_models(self, provider: Object) -> list[ListedModel]:
        name = provider.read(ProviderFile.driver)
        if name == "debug":
            return [ListedModel("echo"), ListedModel("tool")]
        if path := provider.read(ProviderFile.gguf):
            return [list_entry(path)]
        models: dict[str, ListedModel] = {}
        cursors = [""]

        while len(cursors) <= _MAX_PAGES:
            page = partial(self._list_page, provider, HTTP_DRIVERS[name], cursors[-1])
            found, cursor = await _retrying(provider, provider.name, page, ignore_progress)
            models |= {model.id: model for model in found}
            if not cursor:
                return list(models.values())
            if cursor in cursors:
                break
            cursors.append(cursor)
        cause = f"the list of {provider.name} never ends"
        raise CtxError("EPROTO", cause, "name the models with --model ID")
