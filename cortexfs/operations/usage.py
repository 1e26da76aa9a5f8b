"""Sum up the tokens and the cost of this user's model calls."""

import datetime
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cortexfs.abi.errors import invalid
from cortexfs.models.usage_log import CallRecord, OutlineRecord, R, UsageLog
from cortexfs.service.instance import require

GROUPINGS = ("day", "model", "agent", "session", "run", "project")
# An outline's record has no session, run or project.
_OUTLINE_GROUPINGS = ("day", "model", "agent")


class UsageSums(NamedTuple):
    """The sums of some calls. A figure that none of them has is None, and never zero."""

    calls: int
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cost: float | None
    calls_without_tokens: int
    calls_without_cost: int
    saved_tokens: int
    calls_with_lower_bound: int
    cache_share: float | None
    """The share of input that was read from the cache, in the calls that have reported that."""

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)


class OutlineSavings(NamedTuple):
    """The tokens that outlines withheld from whole-file reads, and those that they cost."""

    reads: int
    withheld_tokens: int
    outline_tokens: int
    fetched_tokens: int


class UsageReport(NamedTuple):
    """The usage of a period."""

    groups: dict[str, UsageSums]
    """Days are in order, and other groups largest first. Calls outside any group are under ""."""
    total: UsageSums
    days: dict[str, UsageSums]
    outlines: OutlineSavings | None
    """None if no outline was given, or if outlines cannot be grouped in this way."""


def days_ago(count: int) -> str:
    return str(datetime.date.today() - datetime.timedelta(min(count, 36500)))


def _count(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _sums(calls: list[CallRecord], reads: list[OutlineRecord]) -> UsageSums:
    costs = [call.cost for call in calls if call.cost is not None]
    cacheable = sum(call.input_tokens or 0 for call in calls if call.cached_tokens is not None)
    cached = _count(call.cached_tokens for call in calls)
    return UsageSums(
        calls=len(calls),
        input_tokens=_count(call.input_tokens for call in calls),
        cached_tokens=cached,
        output_tokens=_count(call.output_tokens for call in calls),
        cost=round(sum(costs), 10) if costs else None,
        calls_without_tokens=sum(None in (c.input_tokens, c.output_tokens) for c in calls),
        calls_without_cost=len(calls) - len(costs),
        saved_tokens=sum(read.saved for read in reads),
        calls_with_lower_bound=sum(call.is_lower_bound for call in calls),
        cache_share=round((cached or 0) / cacheable, 4) if cacheable else None,
    )


def _grouped(days: dict[str, list[R]], by: str) -> dict[str, list[R]]:
    groups: dict[str, list[R]] = defaultdict(list)
    for day, records in days.items():
        for record in records:
            key = day if by == "day" else getattr(record, by)
            if by == "session" and key:
                key = f"{getattr(record, 'agent', '') or 'chat'}/{key}"
            groups[key].append(record)
    return groups


def _savings(reads: list[OutlineRecord]) -> OutlineSavings:
    return OutlineSavings(
        reads=len([read for read in reads if read.withheld_tokens]),
        withheld_tokens=sum(read.withheld_tokens for read in reads),
        outline_tokens=sum(read.outline_tokens for read in reads),
        fetched_tokens=sum(read.fetched_tokens for read in reads),
    )


def usage_report(by: str = "day", days: int = 30) -> UsageReport:
    """Return the usage of the last `days` days, or of all time for 0."""
    if by not in GROUPINGS:
        raise invalid(f"usage cannot be grouped by {by!r}", f"use one of: {', '.join(GROUPINGS)}")
    log = UsageLog(require())
    first = days_ago(days - 1) if days else ""
    dates = [day for day in log.days() if day >= first]
    daily_calls = {day: list(log.read(day, CallRecord)) for day in dates}
    daily_reads = {}
    if by in _OUTLINE_GROUPINGS:
        daily_reads = {day: list(log.read(day, OutlineRecord)) for day in dates}
    calls, reads = _grouped(daily_calls, by), _grouped(daily_reads, by)
    groups = [(key, _sums(calls[key], reads[key])) for key in sorted({*calls, *reads})]
    if by != "day":
        groups.sort(key=lambda group: group[1].tokens, reverse=True)
    all_calls = [call for records in daily_calls.values() for call in records]
    all_reads = [read for records in daily_reads.values() for read in records]
    return UsageReport(
        groups=dict(groups),
        total=_sums(all_calls, all_reads),
        days={day: _sums(daily_calls[day], daily_reads.get(day, [])) for day in dates},
        outlines=_savings(all_reads) if all_reads else None,
    )
