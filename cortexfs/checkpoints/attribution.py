"""Working out which of the recorded changes are one run's, and which of those are in doubt.

A file is in doubt if it was changed again later, by someone else between two of the run's changes,
while another run was writing, between calls while the run had a background process, during a long
command whose steps cannot be seen, or after a kill or a failed checkpoint.
"""

from typing import NamedTuple

from cortexfs.checkpoints.database import Change, Interval
from cortexfs.checkpoints.differences import in_order, is_folder, same

OVERLAP = "changed while another run was writing too"
CRASH = "changed after the run was cut off, perhaps not by it"
BACKGROUND = "changed between its calls, by its background process or by you"
INTERLEAVED = "changed by someone else between two of the run's changes"
UNSEEN = "changed while a long command ran, by it or by you"

_DOUBTS = {"crash": CRASH, "background": BACKGROUND, "unseen": UNSEEN}


class RunChanges(NamedTuple):
    """What a run changed, with each folder before its contents."""

    changes: list[Change]
    doubts: dict[bytes, str]
    """For each path that someone else may have changed, the reason."""
    spared: tuple[bytes, ...] = ()
    """The other files that changed while its coding agent was in no tool call."""


def _claims(interval: Interval, others: list[Interval]) -> dict[bytes, list[Interval]]:
    """Return, for each path, the other runs' calls that saw it change at the same time."""
    claims: dict[bytes, list[Interval]] = {}
    for other in others:
        if other.began <= interval.ended and interval.began <= other.ended:
            for change in other.changes:
                claims.setdefault(change.path, []).append(other)
    return claims


def attribute(number: int, intervals: list[Interval], *, with_idle: bool = False) -> RunChanges:
    """Combine the calls of the run `number`. `intervals` has those of all runs, in order.

    `with_idle` also counts what changed while its coding agent was in no tool call.
    """
    others = [other for other in intervals if other.run != number and other.kind != "idle"]
    idle: set[bytes] = set()
    written = {change for other in others if other.kind == "exact" for change in other.changes}
    total: dict[bytes, Change] = {}
    doubts: dict[bytes, str] = {}
    for interval in (interval for interval in intervals if interval.run == number):
        if interval.kind == "idle" and not with_idle:
            idle |= {change.path for change in interval.changes if change.has_file}
            continue
        claims = _claims(interval, others)
        for change in interval.changes:
            kinds = {other.kind for other in claims.get(change.path, ())}
            doubt = _DOUBTS.get(interval.kind, "")
            if interval.kind == "delegating":
                # While it waits for another agent, a run changes only what that agent does.
                if not kinds & {"delegated", "exact"}:
                    continue
                kinds -= {"delegated", "exact"}
            elif interval.kind == "exact":
                kinds.clear()
            elif "exact" in kinds and (change in written or is_folder(change.new)):
                continue
            if kinds - {"delegating"}:
                doubt = OVERLAP
            earlier = total.get(change.path)
            if earlier and not same(earlier.new, change.old):
                doubt = INTERLEAVED
            total[change.path] = change._replace(old=earlier.old) if earlier else change
            if doubt:
                doubts[change.path] = doubt
    changes = [change for change in total.values() if not same(change.old, change.new)]
    return RunChanges(in_order(changes), doubts, tuple(sorted(idle - total.keys())))
