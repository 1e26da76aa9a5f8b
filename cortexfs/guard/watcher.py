"""The watcher's process: one user's, alive while that user guards anything."""

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.guard import KEY, database, notifications
from cortexfs.guard.repair import Repairer, SettleTimes
from cortexfs.guard.restart import reviving
from cortexfs.guard.watches import Watches
from cortexfs.service.activation import IdleTimer, log, report, serve
from cortexfs.service.instance import Instance
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.service.sockets import GUARD
from cortexfs.service.status_files import StatusFile

_RETRY_SECONDS = 2
# One save is several events, and one look will do for them.
_GATHER_SECONDS = 0.01


class Watcher:
    def __init__(self, instance: Instance, nursery: trio.Nursery) -> None:
        self._instance = instance
        self._nursery = nursery
        self._publisher = StatusFile(instance.live(), KEY)
        self._judge = Repairer(SettleTimes())
        self._watches = Watches()
        self._is_needed = False
        self._bell = trio.Event()
        self._callers: list[trio.Event] = []
        self._failure = ""
        self._teller = trio.CapacityLimiter(1)
        self.idle_timer = IdleTimer(lambda: 0)

    async def answer(self, stream: JsonLineStream) -> None:
        """A connection asks for nothing but a fresh look, and is told when that is done."""
        self._callers.append(looked := trio.Event())
        self._bell.set()
        await looked.wait()
        await stream.write(b"failed\n" if self._failure else b"ok\n")

    def _stay(self, is_needed: bool) -> None:
        if is_needed != self._is_needed:
            (self.idle_timer.retain if is_needed else self.idle_timer.release)()
        self._is_needed = is_needed

    def _look(self, afresh: bool) -> None:
        with database.opened(self._instance) as kept:
            guarded = kept.rules()
            self._stay(bool(guarded))
            try:  # Before the look, so that nothing can change unseen between the two.
                replaced = self._watches.follow(guarded)
            except CtxError as error:  # Each retry still looks, which is better than nothing.
                replaced, self._failure = set(), error.cause
            outcome = self._judge.look(kept, replaced, afresh=afresh)
            tidings = notifications.notifications(kept, outcome)
        for one in tidings:
            self._nursery.start_soon(self._tell, one)

    async def _tell(self, tiding: notifications.Tiding) -> None:
        try:
            await trio.to_thread.run_sync(tiding.tell, self._instance, limiter=self._teller)
        except Exception as error:
            log.warning("cannot write to the inbox: %s", report(error).cause)

    async def _rest(self) -> None:
        async def hear_bell() -> None:
            await self._bell.wait()
            nursery.cancel_scope.cancel()

        with trio.move_on_after(_RETRY_SECONDS if self._failure else self._judge.delay):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(hear_bell)
                await self._watches.changed()
                await trio.sleep(_GATHER_SECONDS)
                nursery.cancel_scope.cancel()

    async def run(self) -> None:
        while True:
            callers, self._callers, self._bell = self._callers, [], trio.Event()
            before, self._failure = self._failure, ""
            try:
                self._look(afresh=bool(callers or before))
            except Exception as error:
                self._failure = report(error).cause
            if self._failure not in ("", before):
                log.warning("%s", self._failure)
            watching = self._is_needed and not self._failure
            self._publisher.publish(watching=watching, failure=self._failure)
            for caller in callers:
                caller.set()
            await self._rest()


async def main(instance: Instance) -> None:
    with reviving(instance.socket(GUARD)):
        async with trio.open_nursery() as nursery:
            watcher = Watcher(instance, nursery)
            nursery.start_soon(watcher.run)
            await serve(watcher.answer, watcher.idle_timer)
            nursery.cancel_scope.cancel()
