"""A blocking client for the socket of an agent or a model."""

from collections.abc import Iterator
from typing import Any, Self

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import AnyEvent, Done, Error, Event
from cortexfs.service import sockets


class SocketClient:
    """One connection to a runtime. Use it as a context manager, which closes it."""

    def __init__(self, path: str) -> None:
        self.socket = sockets.connect(path)
        self._buffer = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.socket.close()

    def send(self, frame: Any) -> None:
        try:
            self.socket.sendall(frames.line(frame))
        except ConnectionError:
            raise _disconnected() from None

    def has_frame(self) -> bool:
        """Whether a whole frame is already buffered, which `select` would not report."""
        return b"\n" in self._buffer

    def frame(self) -> dict[str, Any] | None:
        """Return the next frame, or None at the end. A KeyboardInterrupt loses no data."""
        while (end := self._buffer.find(b"\n")) < 0:
            try:
                data = self.socket.recv(1 << 20)
            except ConnectionError:
                return None
            if not data:
                return None
            self._buffer += data
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        frame: dict[str, Any] = msgspec.json.decode(line)
        return frame

    def ask(self, frame: Any) -> dict[str, Any]:
        """Send a request, and return the one frame that answers it."""
        self.send(frame)
        if (answer := self.frame()) is None:
            raise _disconnected()
        if answer["type"] == "error":
            raise msgspec.convert(answer, Error).exception()
        return answer

    def events(self) -> Iterator[Event]:
        """Yield events until the connection ends."""
        while frame := self.frame():
            yield msgspec.convert(frame, AnyEvent)

    def run(self) -> Iterator[Event]:
        """Yield the events of the run that was just sent, up to its `Done`."""
        for event in self.events():
            # An error with no run is about the frame, and no `done` follows it.
            if isinstance(event, Error) and not event.run:
                raise event.exception()
            yield event
            if isinstance(event, Done):
                return
        raise _disconnected()


def _disconnected() -> CtxError:
    return CtxError("ECONNRESET", "the runtime stopped", "send again; the session is kept")
