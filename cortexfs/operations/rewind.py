"""Take a task back to one of its steps: its files, and its conversation."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import msgspec
from msgspec import Raw, Struct

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.session_layout import MESSAGES
from cortexfs.abi.text import one_line
from cortexfs.agents.sessions import rewinds
from cortexfs.agents.sessions.rewinds import RewindRecord, TakenBack
from cortexfs.checkpoints import database, undo_plan
from cortexfs.checkpoints.database import REWIND_PREFIX, CheckpointDatabase, Position, RunSpan
from cortexfs.checkpoints.history import History
from cortexfs.copies import rewinding
from cortexfs.copies.changes import check_synced
from cortexfs.copies.record import CopyDatabase, open_copy
from cortexfs.host import files
from cortexfs.operations.copies import release
from cortexfs.operations.repositories import joined_undos
from cortexfs.operations.results import Undone, names, refusal
from cortexfs.operations.task_ids import TaskId
from cortexfs.operations.task_rows import TaskFacts
from cortexfs.operations.task_steps import TaskHistory, summary_of
from cortexfs.sandbox.workspace_paths import check_present, never_scanned


class Rewound(Struct):
    """What a rewind has done."""

    files: Undone
    steps: list[int]
    """The steps that are taken back now."""
    conflicts: list[str] = []
    """The files in which that step's work conflicts with what a sync has brought in since."""


def plan_in_real_tree(
    task: TaskHistory, history: History, moment: float, *, force: bool = False
) -> tuple[RunSpan, undo_plan.UndoPlan] | None:
    """Plan to undo all that a task without a copy has changed since then, if it has."""
    first, found = history.changes_since(*task.owner, moment, with_idle=force)
    if not first:
        return None
    span = first._replace(after=first.before)
    return span, undo_plan.plan(history.db, span, found, force)


class _Rewinder:
    """Does one rewind. The session is locked meanwhile."""

    def __init__(self, task: TaskHistory, wanted: TakenBack, description: str) -> None:
        session, last = task.session, task.session.last_event()
        self._task, self._description = task, description
        self._earlier = rewinds.standing(session)
        self._record = RewindRecord(
            REWIND_PREFIX + os.urandom(6).hex(),
            time.time(),
            last.seq if last else 0,
            session.files.size(MESSAGES),
            len(task.steps),
            wanted,
            Raw(session.files.read("context/summary.json").strip() or b"null"),
        )
        self.result = Rewound(
            Undone(self._record.id, description, [], [], [], [], False, True), wanted.steps
        )

    def _begin(self) -> None:
        """Store the record before a file is written, so that a rewind that is cut off has one."""
        session = self._task.session
        session.save("rewinds", [*rewinds.records(session), self._record])
        if self._is_own_loop():
            rewinds.leave_out(session, self._record.after.ranges)

    def _is_own_loop(self) -> bool:
        kinds = [step.start.kind for step in self._task.steps if step.start.kind != "command"]
        return kinds[-1:] == ["loop"]

    def _note_present(self, db: CopyDatabase, wanted: Position | None) -> Position:
        check_synced(db)
        History(db, ()).finish_rewinds(*self._task.owner)
        # It holds from the next event on, and not for the steps before.
        now = rewinding.present_position(db, self._record.seq + 1, wanted and wanted.rules)
        if db.copy.owner:
            self._record.other_positions[db.copy.prefix] = Raw(msgspec.json.encode(now))
        else:
            self._record.position = Raw(msgspec.json.encode(now))
        db.commit_durably()
        return now

    def in_copies(self, find: Callable[[CopyDatabase], Position | None]) -> None:
        assert self._task.copy
        with ExitStack() as stack:
            moves = []
            for copy in self._task.copy.with_companions():
                stack.enter_context(copy.unused())
                wanted = find(db := stack.enter_context(open_copy(copy)))
                moves.append((db, wanted, self._note_present(db, wanted)))
            self._begin()
            parts: list[tuple[str, Undone]] = []
            for db, wanted, now in moves:
                if wanted:
                    done, prefix = (
                        rewinding.rewind(db, wanted, now, self._record.id),
                        db.copy.prefix,
                    )
                    undone = Undone.of(done.span, done.plan, self._description, done.planned)
                    parts.append((prefix, undone))
                    self.result.conflicts += [prefix + os.fsdecode(p) for p in done.conflicts]
        if parts:
            self.result.files = joined_undos(parts)

    def in_real_tree(
        self, find: Callable[[CheckpointDatabase], float], keep_mine: bool, force: bool
    ) -> None:
        task = self._task
        if not task.has_checkpoints:
            self._begin()
            return
        check_present(task.workspace)
        with database.open_database(task.instance, task.workspace) as db:
            history = History(db, never_scanned(task.instance))
            history.finish_rewinds(*task.owner)
            planned = plan_in_real_tree(task, history, find(db), force=force)
            if planned and planned[1].conflicts and not keep_mine:
                raise refusal(planned[1])
            self._record.time = time.time()
            self._begin()
            if planned:
                span, plan = planned[0]._replace(id=self._record.id), planned[1]
                count, record = len(plan.steps), history.carry_out(span, plan)
                db.finish(record.number, record.before)
                self.result.files = Undone.of(span, plan, self._description, count)

    def tell_the_agent(self) -> None:
        """Our own loop has forgotten those steps. Another program remembers them."""
        task, result, parts = self._task, self.result, []
        changed = [change.path for change in result.files.changes if change.has_file]
        if not self._is_own_loop():
            before, after = set(self._earlier.steps), set(result.steps)
            for verb, numbers in (("taken back", after - before), ("restored", before - after)):
                listed = "; ".join(summary_of(task.steps[n - 1]) for n in sorted(numbers))
                if listed:
                    parts.append(f"The user has {verb} these steps: {one_line(listed, 2000)}")
            if changed:
                parts.append(f"A rewind has changed these files: {names(changed, 1000)}")
        if left := [*result.files.conflicts, *(change.path for change in result.files.lost)]:
            parts.append(f"The user has rewound your work, but for: {names(left, 1000)}")
        if result.conflicts:
            parts.append(
                f"Resolve the conflicts with the user's work in: {names(result.conflicts)}"
            )
        if parts:
            task.session.add_notice(". ".join(parts))


@contextmanager
def _locked(task: tuple[str, str]) -> Iterator[TaskHistory]:
    """Keep a run from starting, and end the sandbox, in which a process may be writing."""
    history = TaskHistory(task)
    if not history.steps:
        raise CtxError("ENODATA", f"{task[1]} has made no step", f"see: ctx task ls {task[1]}")
    if history.copy:
        history.copy.check_kept()
    if TaskFacts.now(history.instance, TaskId(*task)).pending:
        raise CtxError("EBUSY", f"{task[1]} has not ended", f"first: ctx task stop {task[1]}")
    release(history.agent, history.session)
    with files.closing_fd(os.open(history.session.files.folder, os.O_RDONLY)) as fd:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CtxError("EBUSY", f"{task[1]} is running", f"ctx task stop {task[1]}") from None
        try:
            yield TaskHistory(task)
        except OSError as error:
            cause = f"the rewind stopped halfway: {explain(error).cause}"
            raise CtxError("EIO", cause, "correct that, and rewind again to finish") from None


def rewind(
    task: tuple[str, str], step: int, *, keep_mine: bool = False, force: bool = False
) -> Rewound:
    """Make a task as it was after that step, or at its start for 0. Later steps keep their numbers.

    In the real tree, undo's rules hold: a file that someone else may have changed raises CtxError
    and changes nothing, unless `keep_mine` or `force` is set.
    """
    with _locked(task) as history:
        seq = history.last_seq_of(step)
        if history.has_checkpoints:
            history.read(lambda db: history.check_recorded(db, step))
        wanted = rewinds.at_step(history.session, history.steps, step)
        rewinder = _Rewinder(history, wanted, f"the steps of {task[1]} after step {step}")
        if history.copy:
            rewinder.in_copies(lambda db: history.position_at(db, seq))
        else:
            rewinder.in_real_tree(lambda db: history.moment_of(db, step), keep_mine, force)
        rewinder.tell_the_agent()
        return rewinder.result


def _position_before(record: RewindRecord, db: CopyDatabase) -> Position | None:
    stored = record.other_positions.get(db.copy.prefix) if db.copy.owner else record.position
    if not stored or not db.positions(db.copy.agent, db.copy.session):
        return None
    return msgspec.json.decode(stored, type=Position)


def undo_rewind(task: tuple[str, str], *, keep_mine: bool = False, force: bool = False) -> Rewound:
    """Make a task as it was just before its last rewind. This is a rewind too."""
    with _locked(task) as history:
        session = history.session
        if not (records := rewinds.records(session)):
            raise CtxError("ENODATA", f"{task[1]} has not been rewound", "name a step instead")
        last, wanted = records[-1], rewinds.before_last(session, len(history.steps))
        rewinder = _Rewinder(history, wanted, f"the last rewind of {task[1]}")
        if history.copy:
            rewinder.in_copies(lambda db: _position_before(last, db))
        else:
            rewinder.in_real_tree(lambda db: last.time, keep_mine, force)
        session.save("summary", last.summary)
        rewinder.tell_the_agent()
        return rewinder.result


def is_latest(task: tuple[str, str], rewind_id: str) -> bool:
    """Whether that rewind is the last thing that has happened to the task."""
    session = TaskHistory(task).session
    records, last = rewinds.records(session), session.last_event()
    return bool(records and last and (records[-1].id, records[-1].seq) == (rewind_id, last.seq))
