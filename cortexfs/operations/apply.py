"""Take the work of a private copy: into the real tree, or onto a branch."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.paths import within
from cortexfs.abi.text import one_line
from cortexfs.agents.sessions import run_records
from cortexfs.checkpoints.database import APPLY_PREFIX, Change, CheckpointDatabase, open_database
from cortexfs.checkpoints.differences import in_order
from cortexfs.copies import applying as applying
from cortexfs.copies.changes import CopyChanges, check_synced, digest, unresolved_conflicts
from cortexfs.copies.record import MergePlan, UnfinishedApply, open_copy
from cortexfs.memory import waiting as waiting_memory
from cortexfs.operations.diff import autorun_files
from cortexfs.operations.left_in_copy import left_in_copy
from cortexfs.operations.repositories import RepositoryPart, joined, parts_of
from cortexfs.operations.results import (
    Applied,
    Branch,
    Branched,
    ChangedPath,
    LeftInCopy,
    decoded,
    names,
    with_reasons,
)
from cortexfs.operations.selection import Selection
from cortexfs.operations.sessions import SessionRef, check_idle
from cortexfs.sandbox.workspace_paths import check_present, never_scanned


class OpenChanges:
    """The changes of one copy that the user has asked for. It is valid inside `open_changes`."""

    def __init__(
        self, selection: Selection, found: CopyChanges, paths: Sequence[str], with_ignored: bool
    ) -> None:
        self.selection, self.found, self.db, self.copy = selection, found, found.db, found.copy
        self._paths, self._with_ignored = paths, with_ignored
        self.ignored = found.ignored_changes() if with_ignored else []

    def changes(self) -> list[Change]:
        everything = in_order([*self.found.changes, *self.ignored])
        return self.selection.in_copy(self.copy, everything, self._paths)

    def check_shown(self) -> None:
        top = self.copy.workspace
        named = self.selection.full_paths(self._paths, top) or [top]
        changed = sorted(map(os.fsdecode, self.found.changed_since_shown()))
        if unseen := [p for p in changed if any(within(f"{top}/{p}", path) for path in named)]:
            cause = f"nothing was applied, as these have changed since your diff: {names(unseen)}"
            remedy = f"look again: {self.copy.command('diff')}; if a process of the agent's is"
            raise CtxError("EBUSY", cause, f"{remedy} writing, first: {self.copy.command('stop')}")

    def check_resolved(self, changes: list[Change]) -> None:
        chosen = {change.path for change in changes}
        if left := [path for path in unresolved_conflicts(self.db) if path in chosen]:
            cause = f"nothing was applied, as a sync has left conflicts in: {names(left)}"
            remedy = (
                f"have the agent resolve them, or edit them in the folder that"
                f" `{self.copy.command('path')}` prints; to keep one without markers, touch it"
            )
            raise CtxError("EBUSY", cause, remedy)

    def moved_to_ignored(self, changes: list[Change]) -> dict[bytes, str]:
        """Return the deletions that would lose a file, since git ignores its new place."""
        chosen = {change.path for change in changes}
        return {
            path: f"moved to {names([new])}, which git ignores and only --ignored takes"
            for path, new in self.found.moved_to_ignored(changes).items()
            if new not in chosen
        }

    def plan(self, changes: list[Change]) -> MergePlan:
        moved = self.moved_to_ignored(changes)
        rest = [change for change in changes if change.path not in moved]
        plan = applying.plan(self.db, rest, never_scanned(self.selection.instance))
        plan.conflicts |= moved
        return plan

    def listed(self, conflicts: dict[bytes, str]) -> str:
        return with_reasons({self.copy.prefix + p: why for p, why in decoded(conflicts).items()})

    def check_for_branch(self, changes: list[Change]) -> None:
        if self.db.record.unfinished:
            raise CtxError("EBUSY", "an apply was cut off", "apply without --branch to finish it")
        self.check_shown()
        self.check_resolved(changes)
        if moved := self.moved_to_ignored(changes):
            cause = f"no branch was made, as these would be lost: {with_reasons(decoded(moved))}"
            raise CtxError("EBUSY", cause, "add --ignored, or name the other paths")

    def task_as_message(self) -> str:
        session = self.selection.sessions.session(self.copy.session)
        task = session.load("task", str) or session.first_task().strip().partition("\n")[0]
        return one_line(task, 72) or "Apply an agent's changes"

    def note(self, outcome: run_records.Outcome) -> None:
        if self.copy.owner:
            return
        with suppress(OSError):  # The work has been taken, whether or not the record says so.
            run_records.note_outcome(self.selection.sessions.session(self.copy.session), outcome)
        if waiting_memory.held(self.selection.instance, self.copy.id):
            from cortexfs.memory import conclusions  # It loads all of memory.

            conclusions.release(self.selection.instance, self.copy.id)
        else:
            waiting_memory.take(self.selection.instance, self.copy.id, lambda conclusion: None)

    def left(self) -> LeftInCopy:
        if self._paths:
            return LeftInCopy()
        return left_in_copy(self.found, with_ignored=not self._with_ignored)


@contextmanager
def open_changes(
    ref: SessionRef, paths: Sequence[str], with_ignored: bool
) -> Iterator[OpenChanges]:
    selection = Selection(ref)
    copy = selection.required_copy()
    (Selection(ref._replace(repository="")).required_copy() if copy.owner else copy).check_kept()
    check_present(copy.workspace)
    check_idle(copy.agent, selection.sessions.session(copy.session))
    with open_copy(copy) as db:
        check_synced(db)
        yield OpenChanges(selection, CopyChanges(db), paths, with_ignored)


@contextmanager
def explaining_a_cut() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"the apply stopped halfway: {explain(error).cause}"
        raise CtxError("EIO", cause, "correct that, and apply again to finish") from None


def _write(
    taking: OpenChanges, target: CheckpointDatabase, *, markers: bool, was_cut_off: bool
) -> MergePlan:
    """Write the apply that has begun. A file that the user saves meanwhile is merged once more."""
    pending = taking.db.record.unfinished
    assert isinstance(pending, UnfinishedApply)
    done = pending.plan
    if not (skipped := applying.finish(taking.db, target)):
        return done
    left, waiting = applying.without(done, skipped)
    again = applying.plan(taking.db, waiting, never_scanned(taking.selection.instance))
    if was_cut_off:
        # A file that needs nothing more was written before the cut, and then edited.
        open_paths = {step.path for step in again.steps} | again.conflicts.keys()
        written = [step for step in skipped if step.path not in open_paths]
        applying.record_as_written(taking.db, target, pending.id, written)
    if again.conflicts and not markers:
        left.conflicts |= again.conflicts
        return left
    applying.begin(taking.db, target, again, pending.ignored, pending.id)
    skipped = applying.finish(taking.db, target)
    again = applying.without(again, skipped)[0]
    again.conflicts |= {step.path: "being written here by someone else" for step in skipped}
    steps = in_order(left.steps + again.steps)
    return MergePlan(steps, [], left.conflicts | again.conflicts, left.marked + again.marked)


def apply(
    ref: SessionRef,
    *,
    paths: Sequence[str] = (),
    ignored: bool = False,
    markers: bool = False,
    dry_run: bool = False,
) -> Applied:
    """Merge the session's copy into the real tree, or finish an apply that was cut off.

    A conflict raises CtxError and changes nothing, unless `markers` is set. With `ignored`, the
    files that git ignores are taken too.
    """
    parts = parts_of(ref, paths)
    one = partial(_apply_part, ignored=ignored, markers=markers, apply_id=new_apply_id())
    if len(parts) > 1 and not dry_run:
        for part in parts:  # A conflict in one repository must leave all of them alone.
            one(part, dry_run=True)
    return joined([(part.prefix, one(part, dry_run=dry_run)) for part in parts])


def new_apply_id() -> str:
    """The repositories of one apply share it, so that an undo finds all of them."""
    return APPLY_PREFIX + os.urandom(6).hex()


def _apply_part(
    part: RepositoryPart, *, ignored: bool, markers: bool, dry_run: bool, apply_id: str
) -> Applied:
    paths = part.paths
    with open_changes(part.ref, paths, ignored) as taking:
        db, left = taking.db, taking.left()
        pending = db.record.unfinished
        if pending:
            plan = pending.plan
        else:
            changes = taking.changes()
            taking.check_shown()
            if not markers:
                taking.check_resolved(changes)
            plan = taking.plan(changes)
            if plan.conflicts and not markers:
                listed = taking.listed(plan.conflicts)
                raise CtxError(
                    "EBUSY",
                    f"nothing was applied, as these conflict: {listed}",
                    f"resolve them in the copy after `{db.copy.command('sync')}`,"
                    " or add --markers or --branch B, or name the paths to apply",
                )
        if not dry_run:
            with open_database(taking.selection.instance, db.copy.workspace) as target:
                if not pending:
                    applying.begin(db, target, plan, [c.path for c in taking.ignored], apply_id)
                with explaining_a_cut():
                    plan = _write(taking, target, markers=markers, was_cut_off=bool(pending))
            if not (paths or plan.conflicts.keys() - set(plan.marked)):
                taking.note("applied")
    return Applied(
        db.copy.session,
        [ChangedPath.of(step, is_covered=True) for step in plan.steps],
        decoded(plan.conflicts),
        list(map(os.fsdecode, plan.marked)),
        left,
        was_cut_off=pending is not None,
        autorun=autorun_files(db.copy.workspace, plan.steps),
    )


def apply_to_branch(
    ref: SessionRef,
    branch: str,
    *,
    paths: Sequence[str] = (),
    ignored: bool = False,
    message: str = "",
    squash: bool = False,
) -> Branched:
    """Put the copy's commits on a new branch, with one more for what is not committed.

    The user's uncommitted work is left out, and their files and index are not touched. `squash`, or
    any `paths`, give a single commit. `message` is for a commit that is made here.
    """
    # A plain apply need not load these.
    from cortexfs.copies.branch import make_branches, plan_branches

    parts = parts_of(ref, paths)
    with ExitStack() as opened:
        takings = [opened.enter_context(open_changes(p.ref, p.paths, ignored)) for p in parts]
        plans = []
        # All are planned first, so that a refusal in one repository leaves no branch in another.
        for part, taking in with_work(list(zip(parts, takings, strict=True))):
            changes = taking.changes()
            taking.check_for_branch(changes)
            text = partial(str, message or taking.task_as_message())
            planned = plan_branches(
                taking.found, changes, branch, text, squash=squash, is_whole=not paths
            )
            plans.append((part, taking, changes, planned))
        results = []
        for part, taking, changes, planned in plans:
            make_branches(taking.db, planned)
            if not paths:
                taking.db.record.on_branch = digest(taking.found.changes)
            branches = [Branch(*new) for new in planned.branches]
            autorun = autorun_files(taking.copy.workspace, changes)
            results.append(
                (part.prefix, Branched(taking.copy.session, branches, taking.left(), autorun))
            )
        if not paths:
            takings[0].note("branched")
        return joined(results)


def with_work(
    parts: list[tuple[RepositoryPart, OpenChanges]],
) -> list[tuple[RepositoryPart, OpenChanges]]:
    """Return the repositories that have something for a branch, or else the first."""
    if len(parts) == 1:
        return parts
    waiting = [
        (p, t)
        for p, t in parts
        if t.ignored or t.found.waiting_files() or t.found.waiting_commits()
    ]
    return waiting or parts[:1]
