"""Call providers, with retries. This is where a key is added to a request.

`secrets` lists all the code that loads keys.
"""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import trio
from cachetools import TTLCache

from cortexfs.abi import frames
from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Delta, Notice
from cortexfs.abi.limits import FRAME_BYTES
from cortexfs.abi.messages import Request
from cortexfs.abi.text import one_line
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import Object
from cortexfs.models import (
    failures,
    listed_values,
    model_limits,
    ollama,
    passthrough,
    secrets,
    workarounds,
)
from cortexfs.models.drivers import debug, message_conversion
from cortexfs.models.drivers.base import Driver, DriverFeatures, ModelTarget, Payload
from cortexfs.models.drivers.registry import driver_named, needs_server
from cortexfs.models.failures import CallFailure, ProviderFailure
from cortexfs.models.llama_server import LocalServers, list_entry
from cortexfs.models.presets import preset_name
from cortexfs.models.protocol import (
    Embed,
    Embedding,
    Emit,
    ListedModel,
    Reply,
    TokenCount,
    ignore_progress,
)
from cortexfs.models.reply_reader import ReplyReader
from cortexfs.models.workarounds import Workaround
from cortexfs.service.activation import log
from cortexfs.service.instance import Instance

if TYPE_CHECKING:
    from cortexfs.models.transport import Transport

T = TypeVar("T")


_RETRIES = 2
_MAX_PAGES = 1000
_WORKAROUND_SECONDS = 3600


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
    return ProviderFailure(error.code, cause, remedy, error.retry, error.hint, error.refusal)


def _driver_name(model: ModelObject) -> str:
    return model.read(ModelFile.driver) or model.provider.read(ProviderFile.driver)


def _features(driver: str) -> DriverFeatures:
    return driver_named(driver).FEATURES if needs_server(driver) else DriverFeatures()


async def _retrying(
    provider: Object,
    subject: str,
    attempt: Callable[[], Awaitable[T]],
    emit: Emit,
    *,
    may_wait: bool = True,
) -> T:
    """Call `attempt` until it succeeds or may not be retried. `subject` names it in the log.

    Unless it `may_wait`, a wait that the provider asks for is left to the caller.
    """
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
            if error.hint and not may_wait:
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

    may_write_settings = True

    def __init__(self, instance: Instance, local: LocalServers) -> None:
        self._instance = instance
        self._local = local
        self._workarounds: TTLCache[str, list[Workaround]] = TTLCache(256, _WORKAROUND_SECONDS)
        self._warned: TTLCache[tuple[str, str], bool] = TTLCache(256, 300)

    def secret_of(self, provider: Object) -> secrets.Secret | None:
        return secrets.load(self._instance, provider)

    @cached_property
    def _transport(self) -> "Transport":
        # It is slow to import, and --help and debug models do without.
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
        if not re.search(r"[^/]/v[0-9]\w*(/|$)", url):
            url += payload.version
        url = url.removesuffix("/v1") if payload.is_outside_api else url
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

    async def _fetch_json(self, provider: Object, driver: Driver, payload: Payload) -> Any:
        from cortexfs.models.transport import read_body

        async with self._open(provider, driver, payload) as chunks:
            return frames.parse(await read_body(chunks, FRAME_BYTES), "the answer")

    async def loaded_window(self, model: ModelObject) -> int | None:
        """Return the context size that Ollama runs a model with, and note it in its `window`."""
        if preset_name(provider := model.provider) != "ollama":
            return None
        fetch = partial(self._fetch_json, provider, driver_named("openai-chat"))
        if (size := await ollama.window(fetch, model.id)) and self.may_write_settings:
            with suppress(CtxError, OSError):
                listed_values.update(model, ModelFile.window, [str(size)])
        return size

    async def _stream(
        self,
        model: ModelObject,
        target: ModelTarget,
        request: Request,
        emit: Emit,
        stops: list[str],
    ) -> Reply:
        """Make one attempt. The answer is cut at any of `stops`, which the provider is not sent."""
        from cortexfs.models.transport import SILENCE_SECONDS

        driver, provider, settings = driver_named(target.driver), model.provider, target.settings
        builder, forwarder = driver.decoder(target, request), None
        if request.native and request.native.driver == target.driver:
            payload = passthrough.encode(target, request.native)
            forwarder = passthrough.EventForwarder(target, request.native, builder)
        else:
            payload = driver.encode(target, request)
        # Models may think for a long time, and send only keep-alives meanwhile.
        silence = settings.get("silence_timeout", SILENCE_SECONDS)
        reader = ReplyReader(
            builder, forwarder, stops, settings.get("content_timeout", 3 * silence)
        )
        try:
            async with AsyncExitStack() as stack:
                socket = ""
                if provider.read(ProviderFile.gguf):
                    socket = await stack.enter_async_context(self._local.serving(model, emit))
                body = await stack.enter_async_context(
                    self._open(provider, driver, payload, socket)
                )
                return await reader.read(body, emit)
        except ProviderFailure as failure:
            # Do not retry: a second answer would repeat the text that the caller already has.
            if builder.text or (forwarder and forwarder.has_sent):
                raise CallFailure(
                    failure.code, failure.cause, failure.remedy, failure.refusal
                ) from None
            raise

    async def _send(
        self, model: ModelObject, target: ModelTarget, request: Request, emit: Emit
    ) -> tuple[Reply, Request]:
        """Return the reply, and the request as it was sent after any workarounds."""
        is_native = passthrough.native_for(request, target.driver, model.ref) is not None
        asked, missing = request, driver_named(target.driver).MISSING_OPTIONS
        if change := model_limits.for_inputs(model, request):
            (target, request), is_native = change.apply(target, request), False
        kind = frames.dumps(
            [model.path, model.id, request.options, request.schema, not request.tools]
        )
        known = [] if is_native else self._workarounds.get(kind, [])
        for change in (Workaround("", options=dict.fromkeys(missing)), *known):
            target, request = change.apply(target, request)
        while True:
            sent = asked if is_native else await workarounds.as_accepted(target, request)
            stops = [] if "stop" in sent.options else message_conversion.stop_sequences(asked)
            attempt = partial(self._stream, model, target, sent, emit, stops)
            try:
                # A client of the front waits by itself, and shows its user why.
                reply = await _retrying(
                    model.provider, model.ref, attempt, emit, may_wait=not asked.native
                )
            except ProviderFailure as failure:
                if not (found := workarounds.for_failure(failure, target, sent)):
                    raise
                target, request = found.apply(target, request)
                is_native = is_native and not found.translates
                known = [*known, found] if found.is_lasting else known
                model.log(f"{failure.cause}; sending it again {found.how}")
                continue
            if known and kind not in self._workarounds:
                self._workarounds[kind] = known
            is_single = asked.native and not asked.native.allows_parallel_calls
            if is_single and not is_native and len(reply.message.tool_calls) > 1:
                # The model asks for the others again, if it still wants them.
                reply.message.tool_calls, reply.message.opaque = reply.message.tool_calls[:1], None
            return reply, sent

    async def generate(
        self, model: ModelObject, request: Request, emit: Emit, agent: str = ""
    ) -> Reply:
        """Return the model's reply. If the provider rejects a field, try again without it."""
        provider = model.provider
        name = _driver_name(model)
        if not needs_server(name):
            passthrough.native_for(request, name, model.ref)
            reply = debug.answer(model.id, request)
            if reply.message.content:
                await emit([Delta(reply.message.content)])
            return reply
        if (size := await self.loaded_window(model)) and (needed := request.tokens()) > size:
            raise ollama.overflow(model.ref, needed, size)
        target = ModelTarget(model.ref, model.id, name, provider.read(ProviderFile.options))
        request = model_limits.with_output_limit(model, request)
        reply, sent = await self._send(model, target, request, emit)
        losses = workarounds.describe_losses(model.ref, request, sent)
        if agent and losses:  # Each of its steps would repeat the warning.
            is_new, self._warned[agent, losses] = (agent, losses) not in self._warned, True
            losses = losses if is_new else ""
        texts = (
            losses,
            workarounds.describe_undercount(model.ref, sent, reply.usage.input_tokens),
            workarounds.describe_lost_images(model.ref, request, sent),
        )
        if warnings := [Notice(text, is_warning=True) for text in texts if text]:
            await emit(warnings)
        return reply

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

    async def count_tokens(self, model: ModelObject, request: Request) -> TokenCount:
        """Have the provider count a request in its own format. Any other is estimated."""
        from cortexfs.models.transport import read_body

        provider = model.provider
        name = _driver_name(model)
        counting = _features(name).counting
        if counting and request.native and request.native.driver == name:
            target = ModelTarget(model.ref, model.id, name, provider.read(ProviderFile.options))
            payload = counting.request(passthrough.encode(target, request.native))
            try:
                async with self._open(provider, driver_named(name), payload) as chunks:
                    answer = frames.parse(await read_body(chunks, FRAME_BYTES), "the count")
                    return TokenCount(counting.parse(answer))
            except ProviderFailure as failure:
                if failure.code != "ENOENT":  # Many servers that imitate the API lack this route.
                    raise
        return TokenCount(request.tokens())

    async def embed(self, model: ModelObject, message: Embed) -> Embedding:
        from cortexfs.models.transport import read_body

        provider = model.provider
        name = _driver_name(model)
        api = _features(name).embedding
        if not api or provider.read(ProviderFile.gguf):
            raise invalid(
                f"{model.ref} cannot give embeddings",
                "use a provider with a base URL and the gemini driver or one of OpenAI's",
            )
        texts, fields = message.texts, passthrough.with_model(message.fields, model.id)
        payload = api.request(model.id, texts, fields)

        async def attempt() -> Embedding:
            async with self._open(provider, driver_named(name), payload) as chunks:
                data = await read_body(chunks, FRAME_BYTES)
                try:
                    found = api.parse(frames.parse(data, "the answer"))
                    embedding = frames.convert(found, Embedding, "the answer")
                except (CtxError, KeyError):
                    raise failures.wrong_format(failures.describe(data)) from None
                if (
                    len(embedding.vectors) != len(texts)
                    or len(set(map(len, embedding.vectors))) > 1
                ):
                    raise failures.wrong_format("vectors that do not match the texts")
                return embedding

        return await _retrying(provider, model.ref, attempt, ignore_progress)

    async def _add_inputs(self, provider: Object, models: Iterable[ListedModel]) -> None:
        if preset_name(provider) == "ollama":
            fetch = partial(self._fetch_json, provider, driver_named("openai-chat"))
            for model in models:
                model.inputs = await ollama.inputs(fetch, model.id)

    async def list_models(self, provider: Object) -> list[ListedModel]:
        name = provider.read(ProviderFile.driver)
        if not needs_server(name):
            return debug.list_models()
        if path := provider.read(ProviderFile.gguf):
            return [list_entry(path)]
        models: dict[str, ListedModel] = {}
        cursors = [""]

        while len(cursors) <= _MAX_PAGES:
            page = partial(self._list_page, provider, driver_named(name), cursors[-1])
            found, cursor = await _retrying(provider, provider.name, page, ignore_progress)
            models |= {model.id: model for model in found}
            if not cursor:
                await self._add_inputs(provider, models.values())
                return list(models.values())
            if cursor in cursors:
                break
            cursors.append(cursor)
        cause = f"the list of {provider.name} never ends"
        raise CtxError("EPROTO", cause, "name the models with --model ID")
