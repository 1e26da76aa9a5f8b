"""Reading a run's changes back, and undoing them so that an interruption loses nothing."""

import math
import os
import time
from collections.abc import Collection
from contextlib import closing

from cortexfs.checkpoints import undo_plan
from cortexfs.checkpoints.attribution import RunChanges, attribute
from cortexfs.checkpoints.database import (
    REWIND_PREFIX,
    Change,
    CheckpointDatabase,
    Interval,
    RunSpan,
)
from cortexfs.checkpoints.open_runs import RunLocks, close_crashed, pending
from cortexfs.checkpoints.scan import scan
from cortexfs.checkpoints.writer import Writer


class History:
    """The runs of one workspace, as a command sees them during one transaction."""

    def __init__(self, db: CheckpointDatabase, skipped: Collection[str]) -> None:
        self.db = db
        self._skipped = skipped
        with closing(RunLocks(db)) as locks:
            self.alive = close_crashed(db, locks, skipped)
            self._in_call = [s for s in self.alive if locks.is_held(s.number, in_call=True)]

    def _scan(self, span: RunSpan) -> bytes:
        return scan(self.db, span.rules, self._skipped)[0]

    def changes(self, span: RunSpan, *, with_idle: bool = False) -> RunChanges:
        intervals = self.db.intervals()
        intervals += [pending(self.db, live, "call", self._scan(live)) for live in self._in_call]
        return attribute(span.number, intervals, with_idle=with_idle)

    def changes_since(
        self, agent: str, session: str, moment: float, *, with_idle: bool = False
    ) -> tuple[RunSpan | None, RunChanges]:
        """Return all that a session has changed since then, and its first run or undo in that."""
        own = {s.number: s for s in self.db.spans() if (s.agent, s.session) == (agent, session)}
        intervals = self.db.intervals()
        intervals += [pending(self.db, live, "call", self._scan(live)) for live in self._in_call]
        first, together = None, []
        for interval in intervals:
            if interval.run in own and interval.ended > moment:
                first = first or own[interval.run]
                together.append(interval._replace(run=0))
            elif interval.run not in own:
                together.append(interval)
        return first, attribute(0, together, with_idle=with_idle)

    def finish_rewinds(self, agent: str, session: str) -> None:
        """Write the rest of any rewind of the session that was cut off."""
        for span in reversed(self.db.spans()):
            is_own = (span.agent, span.session) == (agent, session)
            if is_own and span.is_unfinished_undo and span.undoes.startswith(REWIND_PREFIX):
                self.recover(span)
                self.carry_out(span, self.plan(span, force=False))
                self.db.finish(span.number, span.before)

    def recover(self, span: RunSpan) -> None:
        """Clear up after an apply or an undo that was cut off, before it is planned against."""
        for interval in self.db.intervals():
            if interval.run == span.number and interval.ended == math.inf:
                Writer(self.db).recover(interval.changes)

    def plan(self, span: RunSpan, force: bool) -> undo_plan.UndoPlan:
        """Plan to undo a run or, if `span` is an undo that was cut off, to finish that."""
        found = self.changes(span, with_idle=force)
        if span.is_unfinished_undo:
            found = RunChanges([Change(path, new, old) for path, old, new in found.changes], {})
        return undo_plan.plan(self.db, span, found, force)

    def carry_out(self, span: RunSpan, plan: undo_plan.UndoPlan) -> RunSpan:
        """Apply a plan, and return the undo's record, which the caller must finish.

        The plan is stored first, so that it can be finished later, and undone. A file that has
        changed since the plan was made moves to its conflicts.
        """
        db, number = self.db, span.number
        if not span.is_unfinished_undo:
            owner = os.urandom(8).hex(), span.agent, span.session
            number = db.begin(owner, span.rules, span.before, undoes=span.id)
            db.add_interval(Interval(number, "exact", time.time(), math.inf, plan.steps))
        db.commit_durably()
        skipped = Writer(db, in_place_since=span.time).write(plan.steps)
        db.drop_changes(number, {step.path for step in skipped})
        for step in skipped:
            plan.steps.remove(step)
            plan.conflicts[Change(step.path, step.new, step.old)] = undo_plan.EDITED
        return next(record for record in db.spans() if record.number == number)
