"""The courier: it calls the machine's providers for every user, and has neither root nor a store.

For each call it asks the door, which answers with the settings and the key, or refuses.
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
from cortexfs.host import linux
from cortexfs.host.identity import Identity
from cortexfs.models import secrets
from cortexfs.models.local import LocalServers
from cortexfs.models.protocol import Embed, GatewayRequest, Generate, ListModels, ModelList
from cortexfs.models.serving import IDLE_SECONDS, answer_request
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
    grant: KeyGrant = field(compare=False)

    def read(self, control: Control[T]) -> T:
        return control.load(self.grant.provider[control.name].encode())


@dataclass(frozen=True)
class _GrantedModel(ModelObject):
    grant: KeyGrant = field(compare=False)

    @property
    def provider(self) -> Object:
        return _GrantedProvider("provider", os.path.dirname(self.path), self.grant)

    def read(self, control: Control[T]) -> T:
        return control.load(self.grant.model[control.name].encode())


class SharedProviderProxy(Upstream):
    def __init__(self, instance: Instance, local: LocalServers, door: JsonLineStream) -> None:
        super().__init__(instance, local)
        self._door = door
        self._turn = trio.Lock()

    def secret_of(self, provider: Object) -> secrets.Secret | None:
        assert isinstance(provider, _GrantedProvider)
        return provider.grant.secret

    async def _grant(self, petition: KeyRequest) -> KeyGrant:
        async with self._turn:
            # A cancel between the two would hand this grant to the next caller.
            with trio.CancelScope(shield=True):
                await self._door.send(petition)
                answer: KeyGrant | Error = _decode(await self._door.line() or b"")
        if isinstance(answer, Error):
            raise answer.exception()
        return answer

    async def answer(self, ask: GatewayRequest, stream: JsonLineStream) -> Event:
        assert isinstance(stream.transport, trio.SocketStream)
        caller, root = Identity.of_peer(stream.transport.socket), self._instance.root
        if isinstance(ask, ListModels):
            grant = await self._grant(KeyRequest(caller, ask.provider))
            provider = _GrantedProvider("provider", f"{root}/model/{ask.provider}", grant)
            return ModelList(await self.list_models(provider))
        path = ask.model if isinstance(ask, Embed) else "".join(ask.models[:1])
        match path.split("/"):
            case ["model", provider_name, name] if name:
                agent = ask.agent if isinstance(ask, Generate) else ""
                grant = await self._grant(KeyRequest(caller, provider_name, name, agent))
            case _:
                raise CtxError("ENOENT", "the machine has no such model")
        model = _GrantedModel("model", f"{root}/{path}", path, grant)
        if isinstance(ask, Embed):
            return await self.embed(model, ask.texts)
        # A driver may pass options on as they are, and `model` would undo the door's decision.
        if unknown := ask.request.options.keys() - MODEL_OPTIONS.keys():
            raise invalid(f"there is no option {min(unknown)[:40]!r}")
        return await self.generate(model, ask.request, stream.send_all)


async def _main() -> None:
    linux.keep_memory_private()
    instance, idle_timer = instance_from(sys.argv[1:]), IdleTimer(lambda: IDLE_SECONDS)
    door = JsonLineStream(trio.SocketStream(passed_sockets()[1]))
    async with trio.open_nursery() as nursery:
        courier = SharedProviderProxy(instance, LocalServers(instance, nursery, idle_timer), door)
        await serve(lambda stream: answer_request(stream, courier.answer), idle_timer)


if __name__ == "__main__":
    run_service("courier", _main)
