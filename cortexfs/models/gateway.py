"""The gateway process, which serves one user's model files and their agents' model calls."""

import gc
import os
import sys

if __name__ == "__main__":
    # A caller waits during the imports, which leave little garbage. `run_service` turns it on.
    gc.disable()

import trio

from cortexfs.abi import relay_frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Event
from cortexfs.abi.messages import Request
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import Object
from cortexfs.host import own_process
from cortexfs.models import client
from cortexfs.models.llama_server import LocalServers
from cortexfs.models.model_caller import ModelCaller
from cortexfs.models.model_file import ModelCommand
from cortexfs.models.protocol import (
    CountTokens,
    Embed,
    Embedding,
    Emit,
    GatewayRequest,
    Generate,
    GetLastCall,
    ListedModel,
    ListModels,
    ModelList,
    Reply,
    TokenCount,
)
from cortexfs.models.request_server import IDLE_SECONDS, answer_request
from cortexfs.models.shared.key_broker import proxy_socket
from cortexfs.models.upstream import Upstream
from cortexfs.models.usage_log import UsageLog
from cortexfs.service import status_files
from cortexfs.service.activation import IdleTimer, run_service, serve
from cortexfs.service.instance import Instance
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.service.lifecycle import instance_from
from cortexfs.service.relay_server import serve_relay


class _SharedUpstream(Upstream):
    """Calls the user's own providers directly, and the machine's through the shared proxy."""

    def _is_own(self, model_or_provider: Object) -> bool:
        return model_or_provider.path.startswith(f"{self._instance.root}/home/")

    async def generate(
        self, model: ModelObject, request: Request, emit: Emit, agent: str = ""
    ) -> Reply:
        if self._is_own(model):
            return await super().generate(model, request, emit)
        message = Generate([model.below_root], request, agent)
        return await client.exchange(proxy_socket(self._instance), message, Reply, emit)

    async def embed(self, model: ModelObject, message: Embed) -> Embedding:
        if self._is_own(model):
            return await super().embed(model, message)
        return await client.exchange(proxy_socket(self._instance), message, Embedding)

    async def count_tokens(self, model: ModelObject, request: Request) -> TokenCount:
        if self._is_own(model):
            return await super().count_tokens(model, request)
        message = CountTokens(model.below_root, request)
        return await client.exchange(proxy_socket(self._instance), message, TokenCount)

    async def loaded_window(self, model: ModelObject) -> int | None:
        return await super().loaded_window(model) if self._is_own(model) else None

    async def list_models(self, provider: Object) -> list[ListedModel]:
        if self._is_own(provider):
            return await super().list_models(provider)
        message = ListModels(provider.name)
        return (await client.exchange(proxy_socket(self._instance), message, ModelList)).models


class Gateway:
    """Handles the gateway's connections. Its process creates one, and exits when it is idle.

    A connection comes either from the relay of an executed model file, or from `models.client`.
    """

    def __init__(self, instance: Instance, local: LocalServers) -> None:
        self._instance = instance
        upstream = (_SharedUpstream if instance.shared else Upstream)(instance, local)
        self._caller = ModelCaller(upstream, UsageLog(instance))
        self._command = ModelCommand(instance, self._caller)

    async def handle(self, stream: JsonLineStream) -> None:
        if await stream.peek() == relay_frames.HELLO:
            await serve_relay(stream, self._command.execute)
        else:
            await answer_request(stream, self._answer)

    async def _answer(self, message: GatewayRequest, stream: JsonLineStream) -> Event:
        if isinstance(message, GetLastCall):
            return self._command.last_call
        if isinstance(message, ListModels):
            provider = model_catalog.find_provider(self._instance, message.provider)
            return ModelList(await self._caller.upstream.list_models(provider))
        paths = message.models if isinstance(message, Generate) else [message.model]
        found = (model_catalog.model_at(self._instance, path) for path in paths)
        if not (models := [model for model in found if model]):
            raise CtxError("ENOENT", "the model is gone", "list the models: ctx provider ls")
        if isinstance(message, Embed):
            return await self._caller.embed(models[0], message)
        if isinstance(message, CountTokens):
            return await self._caller.upstream.count_tokens(models[0], message.request)
        return await self._caller.generate(
            models, message.request, stream.send_all, message.agent, message.origin, is_metered=True
        )


def _skip_optional_imports() -> None:
    """Keep httpcore from importing support for asyncio, and for SOCKS unless a proxy needs it."""
    uses_socks = any(value.lower().startswith("socks") for value in os.environ.values())
    for name in ("anyio",) if uses_socks else ("anyio", "socksio"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


async def _main() -> None:
    _skip_optional_imports()
    own_process.keep_memory_private()
    instance = instance_from(sys.argv[1:])
    status_files.StatusFile(instance.status_folder(), "_gateway")
    idle_timer = IdleTimer(lambda: IDLE_SECONDS)
    async with trio.open_nursery() as nursery:
        gateway = Gateway(instance, LocalServers(instance, nursery, idle_timer))
        await serve(gateway.handle, idle_timer)


if __name__ == "__main__":
    run_service("gateway", _main)
