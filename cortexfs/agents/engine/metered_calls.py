"""A run's model calls, within its limits. Each is counted, also if it fails or is cancelled."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from weakref import WeakKeyDictionary

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Notice, Usage
from cortexfs.abi.messages import Request
from cortexfs.agents.engine.cache_watch import CacheWatch
from cortexfs.agents.runs.run import ActiveRun, Run
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.client.model_catalog import ModelObject
from cortexfs.models import client
from cortexfs.models.call_meter import CallMeter
from cortexfs.models.pricing import Price, worst_case
from cortexfs.models.protocol import Charged, Emit, Generate, Progress, Reply, UsageSoFar
from cortexfs.service.instance import Instance

_cache_watches: WeakKeyDictionary[Run, CacheWatch] = WeakKeyDictionary()


def _cache_watch(instance: Instance, run: Run, message: Generate) -> CacheWatch:
    if run not in _cache_watches:
        session = None
        if run.send.scope == "private" and message.origin.session:
            session = SessionDirectory.of(instance, message.agent).session(message.origin.session)
        _cache_watches[run] = CacheWatch(session)
    return _cache_watches[run]


class MeteredCalls:
    """The calls that the gateway makes for one request. `metered` makes it."""

    def __init__(self, active: ActiveRun) -> None:
        self.charges: list[Usage] = []
        self._active = active
        self._open: CallMeter | None = None
        self._price: Price = {}

    def charge(self, usage: Usage) -> None:
        self._active.spend(usage)
        self.charges.append(usage)

    def _take(self, request: Request, event: Progress) -> None:
        if isinstance(event, Charged):
            self._open = None
            if event.usage:
                self.charge(event.usage)
        elif self._open:
            self._open.add([event])
        elif isinstance(event, UsageSoFar):
            self._open = CallMeter(request, event.usage.model, event.price)
            self._price = event.price

    async def generate(self, instance: Instance, message: Generate, emit: Emit) -> Reply:
        async def on_progress(events: Sequence[Progress]) -> None:
            for event in events:
                self._take(message.request, event)
            if others := [e for e in events if not isinstance(e, UsageSoFar | Charged)]:
                await emit(others)

        began, first = trio.current_time(), len(self.charges)
        try:
            reply = await client.generate(instance, message, on_progress)
        finally:
            if self._open:
                self.charge(self._open.unfinished_bill())
                self._open = None
        if usage := next((u for u in self.charges[first:] if u.cached_tokens is not None), None):
            with suppress(CtxError, OSError):  # The mount may be down, and the answer is paid for.
                watch = _cache_watch(instance, self._active.run, message)
                seconds = trio.current_time() - began
                usage.cache_miss = watch.note(message.request, usage, self._price, seconds)
        return reply


@asynccontextmanager
async def metered(
    active: ActiveRun, model: ModelObject, request: Request
) -> AsyncIterator[MeteredCalls]:
    """Wait until the run's limits have room for a request, or raise. Emits its usage at the end."""
    budget = active.budget

    def left() -> dict[str, float]:
        budget.check(model)
        if budget.in_progress and budget.left("steps") <= len(budget.in_progress):
            raise budget.exceeded("steps")
        if warning := budget.note_model(model):
            active.emit(Notice(warning, is_warning=True))
        return {key: budget.left(key) for key in ("tokens", "cost")} if budget.in_progress else {}

    calls = MeteredCalls(active)
    async with budget.in_progress.holding(cache(partial(worst_case, model, request)), left):
        try:
            yield calls
        finally:
            if calls.charges:
                with suppress(OSError):  # An answer that is paid for must reach its caller.
                    active.emit(*calls.charges)
