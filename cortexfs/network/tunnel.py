"""Passing bytes between two sockets, inside the kernel and in constant memory."""

import fcntl
import math
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from cortexfs.abi.limits import MIB
from cortexfs.service.activation import accept, report

Socket = trio.socket.SocketType

_FLAGS = os.SPLICE_F_NONBLOCK | os.SPLICE_F_MOVE
# Further connections wait in the listener's queue.
MAX_CONNECTIONS = 128


async def send_all(sink: Socket, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[await sink.send(view) :]


async def _drain(pipe: int, count: int, sink: Socket) -> None:
    while count:
        try:
            count -= os.splice(pipe, sink.fileno(), count, flags=_FLAGS)
        except BlockingIOError:
            await trio.lowlevel.wait_writable(sink)


async def copy(source: Socket, sink: Socket, on_data: Callable[[], None]) -> None:
    """Copy until `source` ends, and then end the sending side of `sink`."""
    while True:
        await trio.lowlevel.wait_readable(source)
        # The pipe exists only while data flows, so an idle connection costs no descriptors.
        reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        try:
            with suppress(OSError):  # A user has only so much room for large pipes.
                fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, MIB)
            while count := os.splice(source.fileno(), writing, MIB, flags=_FLAGS):
                await _drain(reading, count, sink)
                on_data()
                await trio.lowlevel.checkpoint()
        except BlockingIOError:
            continue
        finally:
            os.close(reading)
            os.close(writing)
        sink.shutdown(socket.SHUT_WR)
        return


async def join(first: Socket, second: Socket, idle_seconds: float = math.inf) -> None:
    """Relay both ways, until both sides have ended, one fails, or nothing has passed for long."""

    def on_data() -> None:
        nursery.cancel_scope.relative_deadline = idle_seconds

    async def one_way(source: Socket, sink: Socket) -> None:
        try:
            # Each end has batched its own writes already, and a second delay would only add up.
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            await copy(source, sink, on_data)
        except OSError:
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        on_data()
        nursery.start_soon(one_way, first, second)
        nursery.start_soon(one_way, second, first)


async def serve(listener: Socket, handle: Callable[[Socket], Awaitable[None]]) -> None:
    """Handle each connection until this is cancelled. One that fails does not affect the rest."""
    slots = trio.Semaphore(MAX_CONNECTIONS)

    async def serve_one(client: Socket) -> None:
        try:
            with client:
                await handle(client)
        except* OSError:
            pass
        except* Exception as error:
            report(error)
        finally:
            slots.release()

    with listener:
        async with trio.open_nursery() as nursery:
            while True:
                await slots.acquire()
                nursery.start_soon(serve_one, await accept(listener))


async def listen(listener: Socket, address: tuple[str, int]) -> Socket:
    """Make a new socket listen at `address`. If that fails, the socket is closed."""
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        # This is loopback. Where BBR is the default, its pacing would halve the speed.
        with suppress(OSError):
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        await listener.bind(address)
        listener.listen(socket.SOMAXCONN)
    except BaseException:
        listener.close()
        raise
    return listener
