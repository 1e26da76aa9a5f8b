"""The main loop of a socket-activated service, which inherits its listener and exits when idle.

A connection that arrives while the service exits stays in the listener's queue, and starts the
service again.
"""

import functools
import gc
import logging
import math
import os
import signal
import socket
import struct
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.host.identity import Identity
from cortexfs.service import installation, removal, systemd_protocols
from cortexfs.service.instance import own_instance
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.service.rejection import reject

log = logging.getLogger("cortexfs")

Handler = Callable[[JsonLineStream], Awaitable[None]]

_was_told_to_stop = trio.Event()


def _start_logging(name: str) -> None:
    """Log to the journal under systemd, and otherwise to standard error."""
    if systemd_protocols.logs_to_journal():
        logging.root.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(systemd_protocols.JournalFormatter())
    else:
        logging.basicConfig(format=f"%(asctime)s {name}[%(process)d] %(levelname)s %(message)s")
    # The flag is checked for each line, so `ctx debug on` reaches services that are running.
    flag = own_instance().debug_flag
    log.setLevel(logging.DEBUG)
    log.addFilter(lambda record: record.levelno > logging.DEBUG or os.path.exists(flag))


async def _stop_units_when_removed() -> None:
    await removal.wait()
    log.warning("CortexFS has been uninstalled, so this instance stops")
    removal.stop_units(is_system="--shared" in sys.argv, pattern="cortexfs*")


def run_service(name: str, main: Callable[[], Awaitable[int | None]]) -> NoReturn:
    """Set up logging, run `main` until it returns or SIGTERM or SIGINT arrives, and exit."""
    gc.freeze()  # What was imported stays, so no later collection need go through it.
    gc.enable()
    _start_logging(name)
    log.debug("started")

    async def until_stopped() -> int | None:
        status = None
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as nursery:

                async def stop_on_signal() -> None:
                    await anext(signals)
                    _was_told_to_stop.set()
                    nursery.cancel_scope.cancel()

                nursery.start_soon(stop_on_signal)
                # Without a supervisor, the mount is the one process that is always there.
                if name == "mount" and "--managed" in sys.argv:
                    nursery.start_soon(_stop_units_when_removed)
                status = await main()
                nursery.cancel_scope.cancel()
        return status

    try:
        sys.exit(trio.run(until_stopped))
    except Exception as error:
        failure = report(error)
        print(failure, file=sys.stderr)
        sys.exit(failure.status)


def report(error: BaseException) -> CtxError:
    """Return the error to show for an exception. If it is a bug, also log its traceback."""
    # A nursery wraps a closed connection in a group, which `except DISCONNECTED` lets through.
    if isinstance(error, BaseExceptionGroup) and not error.split(DISCONNECTED)[1]:
        return CtxError("ECONNRESET", "the other process closed the connection", "try again")
    failure = explain(error)
    if failure.status == 70 and failure is not error:
        log.error("unexpected error", exc_info=error)
    return failure


class IdleTimer:
    """Ends a service after it has had no work for a while.

    A service has one for its lifetime. Each piece of work calls `retain` and later `release`.
    `run` returns once the count has been zero for `idle()` seconds.
    """

    def __init__(self, idle: Callable[[], float]) -> None:
        self._idle = idle
        self._holders = 0
        # A connection started this service, so allow enough time to accept it.
        self._scope = trio.CancelScope(deadline=trio.current_time() + max(idle(), 5))

    @property
    def has_run_out(self) -> bool:
        return self._scope.cancel_called

    async def run(self, accept_work: Callable[[], Awaitable[None]]) -> None:
        """Run `accept_work` until it returns, or the service has been idle for long enough."""
        while True:
            with self._scope:
                await accept_work()
                return
            if not self._holders:
                return
            # Work came in the moment that the time ran out. It keeps the process alive, so that no
            # other would be started to take the next connection.
            self._scope = trio.CancelScope()

    def retain(self) -> None:
        self._holders += 1
        self._scope.deadline = math.inf

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self._scope.deadline = trio.current_time() + self._idle()

    @contextmanager
    def awake(self) -> Iterator[None]:
        self.retain()
        try:
            yield
        finally:
            self.release()


@functools.cache
def passed_sockets() -> list[trio.socket.SocketType]:
    """Return the sockets that systemd or the supervisor passed to this process."""
    passed = systemd_protocols.take_passed_descriptors()
    if not passed:
        raise CtxError("EINVAL", "no listening socket was passed", "start the service with: ctx up")
    for fd in passed:
        os.set_inheritable(fd, False)
    return [trio.socket.from_stdlib_socket(socket.socket(fileno=fd)) for fd in passed]


async def accept(listener: trio.socket.SocketType) -> trio.socket.SocketType:
    """Accept a connection, retrying after errors such as a lack of descriptors."""
    while True:
        try:
            return (await listener.accept())[0]
        except OSError as error:
            log.warning("cannot accept a connection: %s", error)
            await trio.sleep(0.1)


async def _next_connection(source: trio.socket.SocketType) -> trio.socket.SocketType | None:
    """Return the next connection, or None once the dispatcher has closed its channel.

    `source` is either our own listener, which only our user may use, or the channel from a
    dispatcher, which has already authorized the caller.
    """
    if source.type != socket.SOCK_SEQPACKET:
        while Identity.of_peer(connected := await accept(source)).uid != os.getuid():
            connected.close()
        return connected
    _, rights, _, _ = await source.recvmsg(1, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)
    if not rights:
        return None
    # Acknowledge without an await, so that we cannot exit in between.
    os.write(source.fileno(), b"k")
    (fd,) = struct.unpack("i", rights[0][2])
    return trio.socket.from_stdlib_socket(socket.socket(fileno=fd))


def _stop_reason() -> CtxError:
    """Return what a caller is told whose work ends because this service must stop."""
    cause = "CortexFS was stopped or restarted"
    if installation.is_removed():
        cause = "CortexFS was uninstalled"
    elif installation.is_stale(own_instance().runtime):
        cause = "CortexFS was restarted after an upgrade"
    return CtxError("ECONNRESET", cause, "run this again; its session and its changes are kept")


async def serve(handle: Handler, idle_timer: IdleTimer) -> None:
    """Serve connections until the idle timer expires."""

    async def serve_one(connected: trio.socket.SocketType) -> None:
        try:
            await handle(JsonLineStream(trio.SocketStream(connected)))
        except* DISCONNECTED:
            pass
        except* Exception as error:
            report(error)
        finally:
            if _was_told_to_stop.is_set() and connected.fileno() >= 0:
                reject(connected, _stop_reason())
            connected.close()
            idle_timer.release()

    async def accept_work() -> None:
        while connected := await _next_connection(source):
            idle_timer.retain()
            nursery.start_soon(serve_one, connected)

    with passed_sockets()[0] as source:
        async with trio.open_nursery() as nursery:
            await idle_timer.run(accept_work)
