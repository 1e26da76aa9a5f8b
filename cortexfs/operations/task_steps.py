"""List a task's steps, with the files that each has changed."""

import os
from bisect import bisect_left
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from msgspec import Struct

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import ToolCall
from cortexfs.abi.text import one_line
from cortexfs.agents.sessions import rewinds, run_records
from cortexfs.agents.sessions.journal_steps import JournalStep, steps_of
from cortexfs.agents.sessions.run_records import RunRecord
from cortexfs.checkpoints import database
from cortexfs.checkpoints.database import CheckpointDatabase, Position
from cortexfs.checkpoints.ignored_changes import ignored_roots
from cortexfs.copies.record import CopyDatabase, peek_at
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.operations.sessions import agent_and_sessions

T = TypeVar("T")
_MAIN_ARGUMENTS = ("cmd", "command", "path", "file_path", "filePath", "pattern", "question")


class StepCall(Struct):
    """A tool call of a step."""

    id: str
    name: str
    summary: str


class Step(Struct):
    """One reply of a task's model, with its tool calls, or one command."""

    number: int
    run: str
    time: str
    calls: list[StepCall]
    summary: str
    """Its calls, or else its words, in one line."""
    files: list[str] = []
    """What it has changed, but for ignored files. A byte that is not UTF-8 is an escape."""
    is_rewound: bool = False


def _describe(call: ToolCall) -> StepCall:
    given = call.arguments
    if isinstance(given, dict):
        main = next((given[key] for key in _MAIN_ARGUMENTS if key in given), given)
        given = main if isinstance(main, str) else frames.dumps(main)
    return StepCall(call.id, call.name, one_line(f"{call.name} {given}", 160))


def summary_of(step: JournalStep) -> str:
    calls = "; ".join(_describe(call).summary for call in step.calls)
    return one_line(calls or step.text, 200)


class TaskHistory:
    """A task's session, its steps, and where its checkpoints are."""

    def __init__(self, task: tuple[str, str]) -> None:
        self.agent, sessions = agent_and_sessions(task[0])
        self.instance, self.session = self.agent.instance, sessions.session(task[1])
        self.owner = self.agent.name, self.session.name
        self.steps = steps_of(self.session)
        self.workspace, copy_id = self.session.get("workspace"), self.session.settings().copy
        self.copy = WorkspaceCopy.load(self.instance, copy_id) if copy_id else None

    @property
    def has_checkpoints(self) -> bool:
        if self.copy:
            return self.copy.is_made
        return os.path.exists(database.path_of(self.instance, self.workspace))

    def read(self, look: Callable[[CheckpointDatabase], T]) -> T:
        if self.copy:
            return peek_at(self.copy, look)
        with database.open_database(self.instance, self.workspace) as db:
            return look(db)

    def last_seq_of(self, number: int) -> int:
        """Return the number of a step's last event. For step 0, that of the first run's start."""
        if not 0 <= number <= len(self.steps):
            cause = f"{self.session.name} has no step {number}, but 0 to {len(self.steps)}"
            raise invalid(cause, f"list them: ctx task show {self.session.name}")
        return self.steps[number - 1].last_seq if number else 0

    def position_at(self, db: CheckpointDatabase, seq: int) -> Position | None:
        """Return the state of the task's copy after that event, or None if it has never changed."""
        assert self.copy
        if (self.copy.agent, self.copy.session) != self.owner:
            cause = f"{self.session.name} works in the copy of {self.copy.session}"
            raise invalid(cause, f"name that task: {self.copy.agent}/{self.copy.session}")
        positions = db.positions(*self.owner)
        earlier = [position for position in positions if position.seq <= seq]
        return earlier[-1] if earlier else next(iter(positions), None)

    def moment_of(self, db: CheckpointDatabase, number: int) -> float:
        """Return a time after a step's last change to the real tree, and before the next one's."""
        if not number:
            first = self.steps[0].start.time if self.steps else ""
            return seconds_of(first) if first else 0
        step = self.steps[number - 1]
        times = [p.time for p in db.positions(*self.owner) if p.seq <= step.last_seq]
        return max(seconds_of(step.first.time), *times, 0)

    def check_recorded(self, db: CheckpointDatabase, number: int) -> None:
        """Refuse a step if what has changed since is not known, step by step."""
        tops = (
            [copy.tree for copy in self.copy.with_companions()] if self.copy else [self.workspace]
        )
        later = {step.start.run: step.start for step in self.steps[number:]}
        began = min((seconds_of(start.time) for start in later.values()), default=0)
        positions = db.positions(*self.owner)
        changing = {run.id for run in self.records() if run.files and run.id in later}
        # In a copy, `files` also counts what earlier runs have left waiting.
        known = {span.id for span in db.spans()}
        is_pruned = not self.copy and not changing <= known
        is_unplaced = not positions and not known.isdisjoint(later)
        missed = max(database.last_missed(self.instance, top, *self.owner) for top in tops)
        is_missed = bool(later) and missed > began
        is_discarded = bool(
            self.copy and number and seconds_of(self.steps[number - 1].first.time) < _made(db)
        )
        if is_pruned or is_unplaced or is_missed or is_discarded:
            cause = f"no checkpoint has the files of step {number} of {self.session.name}"
            raise CtxError("ENODATA", cause, "name a later step")

    def records(self) -> list[RunRecord]:
        return list(run_records.newest_first(self.session))


def _made(db: CheckpointDatabase) -> float:
    assert isinstance(db, CopyDatabase)
    return db.record.made - 0.001  # The times of events are cut to milliseconds.


def seconds_of(event_time: str) -> float:
    return datetime.fromisoformat(event_time).timestamp()


def _files_by_step(history: TaskHistory, db: CheckpointDatabase) -> dict[int, dict[str, None]]:
    spans = {
        span.number: span for span in db.spans() if (span.agent, span.session) == history.owner
    }
    positions = db.positions(*history.owner)
    times = [position.time for position in positions]
    by_run: dict[str, list[int]] = {}
    for index, step in enumerate(history.steps):
        by_run.setdefault(step.start.run, []).append(index)
    found: dict[int, dict[str, None]] = {}
    for interval in db.intervals():
        span = spans.get(interval.run)
        if not span or span.id not in by_run or interval.kind == "idle":
            continue
        at, indexes = bisect_left(times, interval.ended), by_run[span.id]
        seq = positions[at].seq if at < len(positions) else history.steps[-1].last_seq
        index = next((i for i in indexes if history.steps[i].last_seq >= seq), indexes[-1])
        ignored = ignored_roots(db, span.rules, interval.changes)
        for change in interval.changes:
            if change.has_file and change.path not in ignored:
                found.setdefault(index, {})[change.path.decode(errors="backslashreplace")] = None
    return found


def steps(task: tuple[str, str]) -> list[Step]:
    """Return the steps of a task, which is an agent and a session, oldest first."""
    history, files = TaskHistory(task), {}
    if history.steps and history.has_checkpoints:
        files = history.read(lambda db: _files_by_step(history, db))
    if history.copy:
        for other in history.copy.with_companions()[1:]:
            for index, paths in peek_at(other, lambda db: _files_by_step(history, db)).items():
                files.setdefault(index, {}).update((other.prefix + path, None) for path in paths)
    rewound = set(rewinds.standing(history.session).steps)
    return [
        Step(
            index + 1,
            step.start.run,
            step.first.time,
            list(map(_describe, step.calls)),
            summary_of(step),
            list(files.get(index, ())),
            index + 1 in rewound,
        )
        for index, step in enumerate(history.steps)
    ]
