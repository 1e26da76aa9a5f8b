"""Explain a run's use of the provider's prompt cache."""

from msgspec import Struct

from cortexfs.abi.events import CacheMiss, Usage
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.run_records import Spending
from cortexfs.service.instance import require

_CHANGES = {
    "model": "the model changed",
    "tools": "the tools changed",
    "system": "the system prompt changed",
    "settings": "the effort, thinking or answer format changed",
}


class MissedCall(Struct):
    """A model call that missed the cache. A run's calls count from 1."""

    call: int
    time: str
    model: str
    miss: CacheMiss
    reason: str


class CacheReport(Struct):
    """What one run read from the cache. A figure that no provider has reported is None."""

    share: float | None
    cached_tokens: int | None
    misses: list[MissedCall]
    miss_cost: float | None


def _reason(miss: CacheMiss) -> str:
    if miss.cause == "message":
        return f"message {miss.message} changed"
    if miss.cause == "pause":
        return f"the cache expired in a pause of {miss.seconds // 60:,} minutes"
    return _CHANGES.get(miss.cause, "nothing changed, and the provider did not use its cache")


def cache_report(agent: str, session: str, run: str) -> CacheReport:
    """Return the report for a run, with the calls of the agents that it called."""
    events = SessionDirectory.of(require(), agent).session(session).events_of(run)
    spent, misses = Spending(), []
    for usage in events:
        if isinstance(usage, Usage):
            spent.add_call(usage)
            if miss := usage.cache_miss:
                misses.append(MissedCall(spent.steps, usage.time, usage.model, miss, _reason(miss)))
    return CacheReport(spent.cache_share, spent.cached_tokens, misses, spent.cache_miss_cost)
