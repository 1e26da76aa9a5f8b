"""The record of each run of a session, in its `runs.jsonl`.

A record sums up one run's events, and is appended once the run's `done` is stored. It notes the
last event that it covers. So whatever has no record yet is the end of the journal: a run that is
going on, or one that a crash cut off. Readers sum that up themselves, and the next writer stores
it. The newest records are read from the end of the file, without the older ones.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.events import (
    ApprovalRequest,
    CheckResult,
    Done,
    Error,
    Event,
    RunKind,
    Start,
    Usage,
)
from cortexfs.abi.limits import KIB
from cortexfs.agents.sessions.session import DAMAGE, Session

RUNS = "runs.jsonl"
TASK_CHARACTERS = 2000
_BLOCK = 16 * KIB

RunState = Literal["running", "ok", "error", "cancelled", "blocked", "unfinished"]
Outcome = Literal["applied", "branched", "discarded"]


class Spending(msgspec.Struct, kw_only=True):
    """Model calls, with their tokens and cost. A figure that none of them has is None."""

    steps: int = 0
    tokens: int | None = 0
    cost: float | None = 0
    lower_bounds: list[str] = []
    """Which of `tokens` and `cost` may be higher, since a count or a price is missing."""
    is_reported: bool = False
    """Whether a program with its own login has given some of the figures, and no key was billed."""
    cached_tokens: int | None = None
    cacheable_tokens: int | None = None
    """The input of the calls whose provider has said how much it read from its cache."""
    cache_share: float | None = None
    cache_misses: int = 0
    cache_miss_cost: float | None = None

    def add(self, other: "Spending") -> None:
        if not other.steps:
            return
        if not self.steps:
            self.tokens, self.cost = other.tokens, other.cost
        else:
            self._add_figure("tokens", other.tokens)
            self._add_figure("cost", other.cost)
        self.steps += other.steps
        self.is_reported |= other.is_reported
        self._add_cache(other)
        self.lower_bounds = sorted({*self.lower_bounds, *other.lower_bounds})

    def _add_cache(self, other: "Spending") -> None:
        if other.cacheable_tokens:
            self.cacheable_tokens = (self.cacheable_tokens or 0) + other.cacheable_tokens
            self.cached_tokens = (self.cached_tokens or 0) + (other.cached_tokens or 0)
            self.cache_share = round(self.cached_tokens / self.cacheable_tokens, 4)
        self.cache_misses += other.cache_misses
        if other.cache_miss_cost is not None:
            self.cache_miss_cost = round((self.cache_miss_cost or 0) + other.cache_miss_cost, 10)

    def _add_figure(self, name: str, more: float | None) -> None:
        known = [figure for figure in (getattr(self, name), more) if figure is not None]
        setattr(self, name, sum(known) if known else None)
        if len(known) == 1:
            self.lower_bounds = [*self.lower_bounds, name]

    def add_call(self, usage: Usage) -> None:
        counts = [n for n in (usage.input_tokens, usage.output_tokens) if n is not None]
        call = Spending(steps=1, tokens=sum(counts) if counts else None, cost=usage.cost)
        call.is_reported = usage.is_reported
        if len(counts) == 1:
            call.lower_bounds.append("tokens")
        if usage.is_lower_bound:
            call.lower_bounds.append("cost")
        if usage.cached_tokens is not None:
            call.cacheable_tokens, call.cached_tokens = usage.input_tokens, usage.cached_tokens
        if usage.cache_miss:
            call.cache_misses, call.cache_miss_cost = 1, usage.cache_miss.cost
        self.add(call)

    def shown(self, name: str) -> str:
        """Return `tokens` or `cost` as text: ? is unknown, + a lower bound, and ~ reported."""
        if (figure := getattr(self, name)) is None:
            return "?"
        text = f"{figure:.4f}" if name == "cost" else f"{figure:,}"
        if self.is_reported:
            text = f"~{text}"
        return f"{text}+" if name in self.lower_bounds else text


class RunRecord(Spending, kw_only=True):
    """One run. Its figures include those of the agents that it called."""

    id: str
    time: str
    end: str | None = None
    kind: RunKind | None = None
    program: str | None = None
    model: str = ""
    task: str = ""
    status: RunState = "unfinished"
    error: str = ""
    exit_status: int | None = None
    check: CheckResult | None = None
    checked_version: str = ""
    is_ended_by_check: bool = False
    parent: str | None = None
    ancestors: list[str] = []
    group: str | None = None
    copy: str | None = None
    files: int = 0
    refused: list[str] = []
    question: ApprovalRequest | None = None
    seq: int = 0
    """The number of its last event."""

    @property
    def has_conversation(self) -> bool:
        """Whether an agent did it, and not a plain command."""
        return bool(self.program) or self.kind in ("loop", "program")

    @property
    def task_state(self) -> str:
        """The state in which it has left its task. A failed check is told apart, by `check`."""
        # A command's check runs only once it has succeeded.
        is_checked_command = self.kind == "command" and self.check and self.status == "error"
        if self.status == "ok" or self.is_ended_by_check or is_checked_command:
            return "done"
        return {"blocked": "asks", "cancelled": "stopped"}.get(self.status, "failed")


_decode = msgspec.json.Decoder(RunRecord).decode


def _begin(start: Start) -> RunRecord:
    return RunRecord(
        id=start.run,
        time=start.time,
        kind=start.kind,
        program=start.program or None,
        model=start.model,
        task=start.task,
        parent=start.ancestors[-1] if start.ancestors else None,
        ancestors=start.ancestors,
        group=start.group or None,
        copy=start.copy or None,
    )


def _end(record: RunRecord, done: Done) -> None:
    record.end = done.time
    record.status = "blocked" if done.question else done.status
    record.exit_status, record.check = done.exit_status, done.check
    record.checked_version, record.is_ended_by_check = done.checked_version, done.is_ended_by_check
    record.files, record.refused, record.question = done.files, done.refused, done.question


def sum_up(events: Iterable[Event]) -> list[RunRecord]:
    """Return the records of the runs that start among these events, oldest first."""
    records: list[RunRecord] = []
    for event in events:
        if isinstance(event, Start):
            records.append(_begin(event))
        elif not records or event.run != records[-1].id:
            continue
        elif isinstance(event, Usage):
            records[-1].add_call(event)
        elif isinstance(event, Error):
            records[-1].error = event.message
        elif isinstance(event, Done):
            _end(records[-1], event)
        records[-1].seq = event.seq
    return records


def _stored(session: Session) -> Iterator[RunRecord]:
    """Yield the stored records, newest first. A damaged line is skipped."""
    end, rest = session.files.size(RUNS), b""
    while end:
        start = max(0, end - _BLOCK - len(rest))
        lines = (session.files.read(RUNS, start, end - start) + rest).split(b"\n")
        end = start
        if start:
            rest = lines.pop(0)
        for line in filter(None, reversed(lines)):
            try:
                yield _decode(line)
            except DAMAGE:
                continue


def _without_record(session: Session, last: RunRecord | None) -> list[RunRecord]:
    seq = last.seq if last else session.load("fork", int) or 0
    return sum_up(session.events(seq))


def newest_first(session: Session) -> Iterator[RunRecord]:
    """Yield the session's own runs. Those that a fork has inherited belong to its source."""
    stored = _stored(session)
    last = next(stored, None)
    yield from reversed(_without_record(session, last))
    if last:
        yield last
        yield from stored


def store_ended(session: Session) -> None:
    """Store the record of each run that has ended and has none. Call this during a turn."""
    last = next(_stored(session), None)
    if last and (event := session.last_event()) and event.seq < last.seq:
        last = None  # The journal was emptied, and its numbers have started again.
    records = _without_record(session, last)
    if ended := [record for record in records if record.end]:
        session.files.append(RUNS, b"".join(map(frames.line, ended)))


def note_fork(session: Session) -> None:
    """Mark the events that a new session has now as those of another."""
    if last := session.last_event():
        session.save("fork", last.seq)


def outcomes(session: Session) -> dict[int, Outcome]:
    """Return what became of the private copy, by the last event before each time that it did."""
    return session.load("outcomes", dict[int, Outcome]) or {}


def outcome_of(record: RunRecord, known: dict[int, Outcome]) -> Outcome | None:
    later = [seq for seq in known if seq >= record.seq]
    return known[min(later)] if later else None


def note_outcome(session: Session, outcome: Outcome) -> None:
    """Record what became of the work that has waited in the session's copy."""
    if not (last := session.last_event()):
        return
    known = outcomes(session)
    # Work that was taken stays taken when the copy is then dropped.
    if outcome != "discarded" or last.seq not in known:
        session.save("outcomes", known | {last.seq: outcome})


def forget_apply(session: Session) -> None:
    """Make the work of the last apply wait again."""
    known = outcomes(session)
    if applies := [seq for seq, outcome in known.items() if outcome == "applied"]:
        del known[max(applies)]
        session.save("outcomes", known)
