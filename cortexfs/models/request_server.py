"""The server side of the gateway's protocol, used by the gateway and by the shared proxy."""

from collections.abc import Awaitable, Callable

import msgspec
import trio

from cortexfs.abi.errors import invalid
from cortexfs.abi.events import Event
from cortexfs.models.protocol import GATEWAY_FRAME_BYTES, GatewayRequest, error_frame
from cortexfs.service.activation import report
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream

IDLE_SECONDS = 1800

_decode = msgspec.json.Decoder(GatewayRequest).decode


def _parse_request(line: bytes) -> GatewayRequest:
    try:
        request: GatewayRequest = _decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise invalid(f"the gateway cannot read the request: {error}") from None
    return request


async def answer_request(
    stream: JsonLineStream, answer: Callable[[GatewayRequest, JsonLineStream], Awaitable[Event]]
) -> None:
    """Read one request and send its answer. If the client disconnects, the request is cancelled."""

    async def cancel_when_closed() -> None:
        await stream.peek()
        nursery.cancel_scope.cancel()

    stream.limit = GATEWAY_FRAME_BYTES
    async with trio.open_nursery() as nursery:
        try:
            if line := await stream.line():
                nursery.start_soon(cancel_when_closed)
                await stream.send(await answer(_parse_request(line), stream))
        except DISCONNECTED:
            pass
        except Exception as error:
            await stream.send(error_frame(report(error)))
        nursery.cancel_scope.cancel()
