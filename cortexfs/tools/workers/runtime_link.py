"""The connection from a sandbox's first process to the runtime."""

import socket
from collections.abc import Callable

import msgspec
import trio

from cortexfs.abi.limits import KIB
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.tools.protocol import CHANNEL_FRAME_BYTES, FromCtxterm, Printed, Ready, ToCtxterm

# A flood costs the runtime no more than this many characters in this many seconds.
_BURST = 256 * KIB
_BURST_SECONDS = 0.1


class RuntimeLink:
    """The queue of frames for the runtime. `put` never waits: of a flood, only the end is kept."""

    def __init__(self) -> None:
        self._frames: list[FromCtxterm] = []
        self._filled = trio.Event()

    def put(self, frame: FromCtxterm) -> None:
        last = self._frames[-1] if self._frames else None
        if isinstance(frame, Printed) and isinstance(last, Printed) and last.source == frame.source:
            last.text = (last.text + frame.text)[-_BURST:]
        else:
            self._frames.append(frame)
        self._filled.set()

    async def run(self, stream: JsonLineStream) -> None:
        while True:
            await self._filled.wait()
            batch, self._frames, self._filled = self._frames, [], trio.Event()
            await stream.send_all(batch)
            if (size := sum(len(f.text) for f in batch if isinstance(f, Printed))) > 4 * KIB:
                await trio.sleep(_BURST_SECONDS * min(1, size / _BURST))


async def serve(
    link: socket.socket, start: Callable[[RuntimeLink, trio.Nursery], Callable[[ToCtxterm], None]]
) -> None:
    """Exchange frames until the runtime leaves. `start` returns the handler of its frames."""
    stream, queue = JsonLineStream.of(link, CHANNEL_FRAME_BYTES), RuntimeLink()
    decode = msgspec.json.Decoder(ToCtxterm).decode
    async with trio.open_nursery() as nursery:
        handle = start(queue, nursery)
        queue.put(Ready())
        nursery.start_soon(queue.run, stream)
        while line := await stream.line():
            handle(decode(line))
        nursery.cancel_scope.cancel()
