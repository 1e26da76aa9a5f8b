"""The process that calls the machine's providers for every user of a shared instance.

It runs without root, and cannot read the key store. For each call it asks the key broker in the
dispatcher, which either refuses or answers with the settings and the key.
"""

import os
import sys
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
import trio

from cortexfs.abi.controls import MODEL_OPTIONS, Control
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Error, Event
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import Object
from cortexfs.host import own_process
from cortexfs.models import secrets
from cortexfs.models.llama_server import LocalServers
from cortexfs.models.protocol import (
    CountTokens,
    Embed,
    GatewayRequest,
    Generate,
    GetLastCall,
    ListModels,
    ModelList,
)
from cortexfs.models.request_server import IDLE_SECONDS, answer_request
from cortexfs.models.shared.key_broker import KeyGrant, KeyRequest
from cortexfs.models.upstream import Upstream
from cortexfs.service.activation import IdleTimer, passed_sockets, run_service, serve
from cortexfs.service.instance import Instance
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.service.lifecycle import instance_from

T = TypeVar("T")

_decode = msgspec.json.Decoder(KeyGrant | Error).decode


@dataclass(frozen=True)
class _GrantedProvider(Object):
    """A provider whose control files are read from a grant, and not from the mount."""

    grant: KeyGrant = field(compare=False)

    def read(self, control: Control[T]) -> T:
        return control.load(self.grant.provider[control.name].encode())


@dataclass(frozen=True)
class _GrantedModel(ModelObject):
    """A model whose control files are read from a grant, and not from the mount."""

    grant: KeyGrant = field(compare=False)

    @property
    def provider(self) -> Object:
        return _GrantedProvider("provider", os.path.dirname(self.path), self.grant)

    def read(self, control: Control[T]) -> T:
        return control.load(self.grant.model[control.name].encode())


class SharedProviderProxy(Upstream):
    """An `Upstream` that gets its settings and keys from the key broker. Its process has one."""

    may_write_settings = False

    def __init__(self, instance: Instance, local: LocalServers, broker: JsonLineStream) -> None:
        super().__init__(instance, local)
        self._broker = broker
        self._lock = trio.Lock()

    def secret_of(self, provider: Object) -> secrets.Secret | None:
        assert isinstance(provider, _GrantedProvider)
        return provider.grant.secret

    async def _grant(self, request: KeyRequest) -> KeyGrant:
        async with self._lock:
            # A cancellation between these two steps would give this grant to the next caller.
            with trio.CancelScope(shield=True):
                await self._broker.send(request)
                line = await self._broker.line()
        if not line:
            raise CtxError("ECONNRESET", "the key broker has stopped", "try again")
        answer: KeyGrant | Error = _decode(line)
        if isinstance(answer, Error):
            raise answer.exception()
        return answer

    async def answer(self, message: GatewayRequest, stream: JsonLineStream) -> Event:
        caller, root = stream.peer(), self._instance.root
        if isinstance(message, GetLastCall):
            raise invalid("the shared proxy keeps no calls")
        if isinstance(message, ListModels):
            grant = await self._grant(KeyRequest(caller, message.provider))
            provider = _GrantedProvider("provider", f"{root}/model/{message.provider}", grant)
            return ModelList(await self.list_models(provider))
        path = "".join(message.models[:1]) if isinstance(message, Generate) else message.model
        match path.split("/"):
            case ["model", provider_name, name] if name:
                agent = "" if isinstance(message, CountTokens) else message.agent
                grant = await self._grant(KeyRequest(caller, provider_name, name, agent))
            case _:
                raise CtxError("ENOENT", "the machine has no such model")
        model = _GrantedModel("model", f"{root}/{path}", path, grant)
        if isinstance(message, Embed):
            return await self.embed(model, message)
        if isinstance(message, CountTokens):
            return await self.count_tokens(model, message.request)
        # A driver may forward options unchanged, so a `model` option would bypass the broker.
        if unknown := message.request.options.keys() - MODEL_OPTIONS.keys():
            raise invalid(f"there is no option {min(unknown)[:40]!r}")
        return await self.generate(model, message.request, stream.send_all)


async def _main() -> None:
    own_process.keep_memory_private()
    instance, idle_timer = instance_from(sys.argv[1:]), IdleTimer(lambda: IDLE_SECONDS)
    broker = JsonLineStream(trio.SocketStream(passed_sockets()[1]))
    async with trio.open_nursery() as nursery:
        proxy = SharedProviderProxy(instance, LocalServers(instance, nursery, idle_timer), broker)
        await serve(lambda stream: answer_request(stream, proxy.answer), idle_timer)


if __name__ == "__main__":
    run_service("provider proxy", _main)
