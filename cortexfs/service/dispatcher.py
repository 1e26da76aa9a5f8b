"""Root only answers the door.

A door accepts a connection, asks the kernel who it is from, and passes it on to a child that
runs as the right user. It reads nothing that a caller sent. It keeps each connection until the
child has said that it has it, so one that arrives while a child leaves goes to the next.
"""

import os
import socket
import struct
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Error
from cortexfs.host.identity import Identity
from cortexfs.service.activation import IdleTimer, accept, log, report
from cortexfs.service.child import run_child
from cortexfs.service.instance import Instance

_MAX_WAITING = 200
_FAILURES = 3

Connected = trio.socket.SocketType
Start = Callable[[socket.socket, Identity], Awaitable[int]]


@dataclass(frozen=True)
class RunAs:
    """Who serves a connection."""

    identity: Identity
    terms: object = None
    """If this differs from that of the same uid's running child, the child is replaced."""


@dataclass
class _UserQueue:
    placement: RunAs
    waiting: deque[Connected] = field(default_factory=deque)
    knock: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


def reject(connected: Connected | socket.socket, error: CtxError) -> None:
    with connected, suppress(OSError):
        os.write(connected.fileno(), frames.line(Error.of(error)))


def child_starter(
    instance: Instance, module: str, arguments: list[str], others: Sequence[socket.socket] = ()
) -> Start:
    async def start(line: socket.socket, identity: Identity) -> int:
        log.debug("waking %s as uid %d", " ".join([module, *arguments]), identity.uid)
        with suppress(FileExistsError):
            os.mkdir(instance.live(identity.uid), 0o700)
        os.chown(instance.live(identity.uid), identity.uid, -1, follow_symlinks=False)
        return await run_child(module, [*arguments, *instance.flags()], [line, *others], identity)

    return start


class Dispatcher:
    def __init__(
        self,
        instance: Instance,
        idle_timer: IdleTimer,
        start: Start,
        place: Callable[[Identity], RunAs],
    ) -> None:
        """`place` raises to refuse a caller. `start` runs a child on its line to the end."""
        self._instance = instance
        self._idle_timer = idle_timer
        self._start = start
        self._place = place
        self._rooms: dict[int, _UserQueue] = {}

    async def answer(self, listener: Connected, nursery: trio.Nursery) -> None:
        """Until the vigil ends. The children belong to `nursery`."""
        while True:
            connected = await accept(listener)
            with self._idle_timer.awake():
                try:
                    self._admit(connected, nursery)
                except Exception as error:
                    reject(connected, report(error))

    def _admit(self, connected: Connected, nursery: trio.Nursery) -> None:
        caller = Identity.of_peer(connected)
        if caller.uid != os.getuid() and not self._instance.shared:
            raise CtxError("EACCES", "this is another user's instance", "start your own: ctx up")
        placement = self._place(caller)
        uid = placement.identity.uid
        if uid not in self._rooms:
            self._rooms[uid] = _UserQueue(placement)
            self._idle_timer.retain()
            nursery.start_soon(self._keep, self._rooms[uid])
        room = self._rooms[uid]
        if len(room.waiting) >= _MAX_WAITING:
            raise CtxError("EAGAIN", "too many of your connections are waiting", "try again")
        if placement.terms != room.placement.terms:
            room.scope.cancel()
        room.placement = placement
        room.waiting.append(connected)
        room.knock.set()

    async def _keep(self, room: _UserQueue) -> None:
        failures = 0
        try:
            while room.waiting and failures < _FAILURES:
                first, room.scope = room.waiting[0], trio.CancelScope()
                try:
                    with room.scope:
                        await self._run_one(room)
                except OSError as error:
                    report(error)
                failures = failures + 1 if room.waiting and room.waiting[0] is first else 0
        finally:
            del self._rooms[room.placement.identity.uid]
            self._idle_timer.release()
            failure = CtxError("ECONNREFUSED", "the service fails at its start", "try: ctx doctor")
            for connected in room.waiting:
                reject(connected, failure)

    async def _run_one(self, room: _UserQueue) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, trio.socket.from_stdlib_socket(ours) as line:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_hand_over, room, line)
                await self._start(theirs, room.placement.identity)
                nursery.cancel_scope.cancel()


async def _hand_over(room: _UserQueue, line: Connected) -> None:
    with suppress(OSError):
        while True:
            while not room.waiting:
                room.knock = trio.Event()
                await room.knock.wait()
            rights = (
                socket.SOL_SOCKET,
                socket.SCM_RIGHTS,
                struct.pack("i", room.waiting[0].fileno()),
            )
            await line.sendmsg([b"c"], [rights])
            if not await line.recv(1):
                return
            room.waiting.popleft().close()
