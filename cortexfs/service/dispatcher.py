"""Accept connections as root, and pass each to a child process that runs as the right user.

The dispatcher asks the kernel who the peer is, and never reads what the peer sent. It keeps a queue
and at most one child for each uid, and sends connections to the child over a socket pair. A
connection stays in the queue until the child acknowledges it, so one that arrives while a child
exits goes to the next child.
"""

import os
import socket
import struct
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.host.identity import Identity
from cortexfs.service import status_files
from cortexfs.service.activation import IdleTimer, accept, log, report
from cortexfs.service.child import run_child
from cortexfs.service.instance import Instance
from cortexfs.service.rejection import reject

_MAX_WAITING = 200
_MAX_FAILURES = 3
# The pause before a service that was killed is started again for its unfinished work.
RESTART_SECONDS = 0.5

Connected = trio.socket.SocketType
Start = Callable[[socket.socket, Identity], Awaitable[int]]


@dataclass(frozen=True)
class RunAs:
    """The identity of the child process that serves a connection."""

    identity: Identity
    settings: object = None
    """If this differs from the value of the same uid's running child, the child is replaced."""


@dataclass
class _UserQueue:
    """The connections that are waiting for one uid's child process."""

    run_as: RunAs
    waiting: deque[Connected] = field(default_factory=deque)
    arrived: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


def child_starter(
    instance: Instance, module: str, arguments: list[str], others: Sequence[socket.socket] = ()
) -> Start:
    """Return a function that runs `module` as a given user, serving a given channel."""

    async def start(channel: socket.socket, identity: Identity) -> int:
        log.debug("waking %s as uid %d", " ".join([module, *arguments]), identity.uid)
        with suppress(FileExistsError):
            os.mkdir(instance.status_folder(identity.uid), 0o700)
        os.chown(instance.status_folder(identity.uid), identity.uid, -1, follow_symlinks=False)
        words = [*arguments, *instance.flags()]
        return await run_child(module, words, [channel, *others], identity)

    return start


class Dispatcher:
    """Routes a listener's connections to one child process for each user.

    The dispatcher process of an agent or of the gateway owns it, until the idle timer expires.
    """

    def __init__(
        self,
        instance: Instance,
        idle_timer: IdleTimer,
        start: Start,
        choose_user: Callable[[Identity], RunAs],
        key: str = "",
    ) -> None:
        """`choose_user` raises to refuse a caller. `start` runs a child until it exits.

        `key` is the name under which a child publishes its status.
        """
        self._key = key
        self._instance = instance
        self._idle_timer = idle_timer
        self._start = start
        self._choose_user = choose_user
        self._queues: dict[int, _UserQueue] = {}

    async def serve(self, listener: Connected, nursery: trio.Nursery) -> None:
        """Accept connections until cancelled. The children run in `nursery`."""
        while True:
            connected = await accept(listener)
            with self._idle_timer.awake():
                try:
                    self._enqueue(connected, nursery)
                except Exception as error:
                    reject(connected, report(error))

    def _enqueue(self, connected: Connected, nursery: trio.Nursery) -> None:
        caller = Identity.of_peer(connected)
        if caller.uid != os.getuid() and not self._instance.shared:
            raise CtxError("EACCES", "this is another user's instance", "start your own: ctx up")
        run_as = self._choose_user(caller)
        uid = run_as.identity.uid
        if uid not in self._queues:
            self._queues[uid] = _UserQueue(run_as)
            self._idle_timer.retain()
            nursery.start_soon(self._serve_queue, self._queues[uid])
        queue = self._queues[uid]
        if len(queue.waiting) >= _MAX_WAITING:
            raise CtxError("EAGAIN", "too many of your connections are waiting", "try again")
        if run_as.settings != queue.run_as.settings:
            queue.scope.cancel()
        queue.run_as = run_as
        queue.waiting.append(connected)
        queue.arrived.set()

    async def _serve_queue(self, queue: _UserQueue) -> None:
        failures = 0
        try:
            while failures < _MAX_FAILURES:
                if not queue.waiting:
                    folder = self._instance.status_folder(queue.run_as.identity.uid)
                    if not (self._key and status_files.take_unfinished(folder, self._key)):
                        return
                    await trio.sleep(RESTART_SECONDS)
                first, queue.scope = next(iter(queue.waiting), None), trio.CancelScope()
                try:
                    with queue.scope:
                        await self._run_child(queue)
                except OSError as error:
                    report(error)
                failures = failures + 1 if queue.waiting and queue.waiting[0] is first else 0
        finally:
            del self._queues[queue.run_as.identity.uid]
            self._idle_timer.release()
            failure = CtxError("ECONNREFUSED", "the service fails at its start", "try: ctx doctor")
            for connected in queue.waiting:
                reject(connected, failure)

    async def _run_child(self, queue: _UserQueue) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, trio.socket.from_stdlib_socket(ours) as channel:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_pass_connections, queue, channel)
                await self._start(theirs, queue.run_as.identity)
                nursery.cancel_scope.cancel()


async def _pass_connections(queue: _UserQueue, channel: Connected) -> None:
    with suppress(OSError):
        while True:
            while not queue.waiting:
                queue.arrived = trio.Event()
                await queue.arrived.wait()
            fd = struct.pack("i", queue.waiting[0].fileno())
            await channel.sendmsg([b"c"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fd)])
            if not await channel.recv(1):
                return
            queue.waiting.popleft().close()
