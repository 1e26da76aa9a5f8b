"""The watcher process. Each user has one, which runs while that user guards anything.

It restarts with the instance and after a crash, and then repairs any damage that happened in the
meantime.
"""

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.guard import KEY, database, notifications
from cortexfs.guard.repair import Repairer, SettleTimes
from cortexfs.guard.restart import restart_on_crash
from cortexfs.guard.watches import Watches
from cortexfs.service.activation import IdleTimer, log, report, serve
from cortexfs.service.instance import Instance
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.service.sockets import GUARD
from cortexfs.service.status_files import StatusFile

_RETRY_SECONDS = 2
# One save causes several events, and one check is enough for all of them.
_GATHER_SECONDS = 0.01


class Watcher:
    """Checks the guarded files after each change, and when a command asks it to.

    `main` creates the only one. It holds the idle timer for as long as any rule exists.
    """

    def __init__(self, instance: Instance, nursery: trio.Nursery) -> None:
        self._instance = instance
        self._nursery = nursery
        self._status = StatusFile(instance.status_folder(), KEY)
        self._watches = Watches()
        self._repairer = Repairer(SettleTimes(), self._watches.is_replaced)
        self.is_needed = False
        self._requested = trio.Event()
        self._waiters: list[trio.Event] = []
        self._failure = ""
        self._inbox_limiter = trio.CapacityLimiter(1)
        self.idle_timer = IdleTimer(lambda: 0)

    async def answer(self, stream: JsonLineStream) -> None:
        """Serve a connection, which asks for a full check and is told when that is done."""
        self._waiters.append(checked := trio.Event())
        self._requested.set()
        await checked.wait()
        await stream.write(b"failed\n" if self._failure else b"ok\n")

    def _set_needed(self, is_needed: bool) -> None:
        if is_needed != self.is_needed:
            (self.idle_timer.retain if is_needed else self.idle_timer.release)()
        self.is_needed = is_needed

    def _check(self, afresh: bool) -> None:
        with database.open_database(self._instance) as db:
            guarded = db.rules()
            self._set_needed(bool(guarded))
            try:  # Watch before the check, so that no change between the two is missed.
                self._watches.follow(guarded)
            # Each retry still checks the files, which is better than nothing.
            except CtxError as error:
                self._failure = error.cause
            outcome = self._repairer.check(db, afresh=afresh)
            pending = notifications.notifications(db, outcome)
        for notification in pending:
            self._nursery.start_soon(self._notify, notification)

    async def _notify(self, notification: notifications.Notification) -> None:
        try:
            await trio.to_thread.run_sync(
                notification.send, self._instance, limiter=self._inbox_limiter
            )
        except Exception as error:
            log.warning("cannot write to the inbox: %s", report(error).cause)

    async def _wait(self) -> None:
        """Wait for a change, a connection, or the time of the next check."""

        async def wait_for_request() -> None:
            await self._requested.wait()
            nursery.cancel_scope.cancel()

        with trio.move_on_after(_RETRY_SECONDS if self._failure else self._repairer.delay):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(wait_for_request)
                await self._watches.changed()
                await trio.sleep(_GATHER_SECONDS)
                nursery.cancel_scope.cancel()

    async def run(self) -> None:
        while True:
            waiters, self._waiters, self._requested = self._waiters, [], trio.Event()
            before, self._failure = self._failure, ""
            try:
                self._check(afresh=bool(waiters or before))
            except Exception as error:
                self._failure = report(error).cause
            if self._failure not in ("", before):
                log.warning("%s", self._failure)
            watching = self.is_needed and not self._failure
            self._status.publish(watching=watching, failure=self._failure)
            for waiter in waiters:
                waiter.set()
            await self._wait()


async def main(instance: Instance) -> None:
    async with trio.open_nursery() as nursery:
        watcher = Watcher(instance, nursery)
        # It also ends in an orderly way if its dispatcher is killed.
        with restart_on_crash(instance.socket(GUARD), lambda: watcher.is_needed):
            nursery.start_soon(watcher.run)
            await serve(watcher.answer, watcher.idle_timer)
        nursery.cancel_scope.cancel()
