"""The client side of the gateway's protocol, for other processes that call models."""

from typing import TypeVar

import msgspec
import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Error, Event
from cortexfs.models.protocol import (
    GATEWAY_FRAME_BYTES,
    Embed,
    Embedding,
    Emit,
    GatewayRequest,
    Generate,
    GetLastCall,
    LastCall,
    ListedModel,
    ListModels,
    ModelList,
    Progress,
    Reply,
    StatusError,
    TokenCount,
    ignore_progress,
)
from cortexfs.service.instance import Instance
from cortexfs.service.json_stream import JsonLineStream

T = TypeVar("T", bound=Event)

_decode = msgspec.json.Decoder(
    Progress | Reply | ModelList | Embedding | TokenCount | LastCall | Error | StatusError
).decode


async def exchange(
    socket: str, request: GatewayRequest, result_type: type[T], emit: Emit = ignore_progress
) -> T:
    """Send one request, pass its progress to `emit`, and return its result.

    Each request has its own connection, so closing the connection cancels it.
    """
    stream = await JsonLineStream.connect(socket, GATEWAY_FRAME_BYTES)
    try:
        await stream.send(request)
        batch: list[Progress] = []
        while (line := await stream.line()) and line.endswith(b"}"):
            event = _decode(line)
            if isinstance(event, Progress):
                batch.append(event)
                if stream.has_line():
                    continue
            if batch:
                await emit(batch)
                batch = []
            if isinstance(event, Error):
                raise event.exception()
            if isinstance(event, result_type):
                return event
    except trio.BrokenResourceError:
        pass
    finally:
        await stream.aclose()
    raise CtxError("ECONNRESET", "the gateway stopped in the middle of a call", "try again")


async def generate(instance: Instance, request: Generate, emit: Emit = ignore_progress) -> Reply:
    return await exchange(instance.gateway, request, Reply, emit)


async def embed(instance: Instance, model: str, texts: list[str]) -> list[list[float]]:
    return (await exchange(instance.gateway, Embed(model, texts), Embedding)).vectors


async def list_models(instance: Instance, provider: str) -> list[ListedModel]:
    return (await exchange(instance.gateway, ListModels(provider), ModelList)).models


async def last_call(instance: Instance) -> LastCall:
    return await exchange(instance.gateway, GetLastCall(), LastCall)
