"""Land tasks, each only if its check passes on what would be written.

The merge is written into a trial copy of the real tree, and the check runs there, with no lock
held. Then, under a lock that all takes in the workspace share, the real tree and the task's copy
are compared with what was checked. If either has changed, all of it is done again.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.text import one_line
from cortexfs.agents.prompt.compaction import clip
from cortexfs.checkpoints import patch
from cortexfs.checkpoints.database import Change, open_database
from cortexfs.copies import applying, trials
from cortexfs.copies.branch import BranchConflict, make_branches, plan_branches
from cortexfs.copies.changes import digest, source_changes, unresolved_conflicts
from cortexfs.copies.real_tree import read_real_tree
from cortexfs.copies.record import MergePlan, UnfinishedApply, open_copy, peek_at
from cortexfs.copies.store import StartingCommit, WorkspaceCopy
from cortexfs.host import files
from cortexfs.operations import copies, task_list, tasks
from cortexfs.operations.apply import OpenChanges, apply, explaining_a_cut, open_changes
from cortexfs.operations.diff import autorun_files
from cortexfs.operations.results import (
    Branch,
    ChangedPath,
    LeftInCopy,
    decoded,
    names,
    with_reasons,
)
from cortexfs.operations.selection import Selection
from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.task_ids import TaskId
from cortexfs.operations.undo import undo
from cortexfs.sandbox.workspace.copy_files import made_copy
from cortexfs.sandbox.workspace_paths import never_scanned

MAX_FIXES = 3
_MAX_CHECKS = 5
_OUTPUT_TOKENS = 6000

# Takes a line of progress.
Progress = Callable[[str], None]


class Taken(Struct):
    """What became of a task that was to be taken. Only `taken` has written anything."""

    task: TaskId
    result: Literal["taken", "nothing", "conflict", "failed", "refused"]
    reason: str = ""
    """Why it was not taken, and on a second line perhaps what to do."""
    check: str = ""
    """The command that was run, if one was."""
    output: str = ""
    changes: list[ChangedPath] = []
    branches: list[Branch] = []
    left: LeftInCopy | None = None
    autorun: list[str] = []
    """The changed files that make git, an editor or a coding agent run commands."""
    fixes: int = 0
    """How often it was sent back to its agent."""
    others: list[str] = []
    """The other attempts of its group that are not yet taken or dropped."""

    @property
    def is_ok(self) -> bool:
        return self.result in ("taken", "nothing")


class _Taker:
    """One try at taking one task."""

    def __init__(self, task: TaskId, version: str, report: Progress) -> None:
        self._task, self._ref, self._report = task, SessionRef(*task), report
        self._expected = version
        selection = Selection(self._ref)
        self._agent, self._session = selection.agent, selection.sessions.session(task.session)
        self._instance, self._skipped = selection.instance, never_scanned(selection.instance)
        if not (copy := selection.copy()):
            cause = f"{task.session} has no private copy, so its changes are in your files already"
            raise CtxError("ENODATA", cause, f"to take them back: ctx task rewind {task.session} 0")
        self._copy, options = copy, tasks.options_of(task)
        self._options = replace(options, check=options.check or self._agent.read(AgentFile.check))
        self._result = Taken(task, "taken")

    @contextmanager
    def _open(self) -> Iterator[OpenChanges]:
        with open_changes(self._ref, (), False) as taking:
            if self._expected not in ("", taking.found.version):
                cause = f"the files of {self._task.session} have changed since they were shown"
                raise CtxError("EBUSY", cause, f"look again: ctx task diff {self._task.session}")
            taking.check_shown()
            yield taking

    def _ended(self, result: Literal["nothing", "conflict", "failed"], reason: str) -> Taken:
        return replace(self._result, result=result, reason=reason)

    @contextmanager
    def _trial(self, start: StartingCommit | None = None) -> Iterator[WorkspaceCopy]:
        def report(text: str) -> None:
            if text:
                self._report(text)

        with trials.trial_for(self._instance, self._copy, start) as trial:
            yield made_copy(self._instance, trial.id, self._agent.sandbox_policy().hide, report)

    def _passes(self, trial: WorkspaceCopy) -> bool:
        from cortexfs.operations.trial_check import run_check  # It loads all of the sandbox.

        self._report(f"checking {self._task.session}: {one_line(self._options.check, 200)}")
        result = run_check(self._agent, self._session, self._options, trial)
        self._result.check, self._result.output = self._options.check, result.content
        return not result.error

    def _moved(self, taking: OpenChanges, checked: bytes) -> list[bytes]:
        """Return the files of the real tree that are not as in that checkpoint."""
        now = read_real_tree(self._copy, self._skipped).tree
        return [c.path for c in source_changes(taking.db, checked, now) if c.has_file]

    def _plan(self, taking: OpenChanges) -> MergePlan:
        changes = taking.changes()
        plan, paths = taking.plan(changes), {change.path for change in changes}
        unresolved = paths.intersection(unresolved_conflicts(taking.db))
        plan.conflicts |= dict.fromkeys(unresolved, "left unresolved by a sync")
        return plan

    def _note_taken(
        self, taking: OpenChanges, changes: list[Change], outcome: Literal["applied", "branched"]
    ) -> None:
        taking.db.record.taken = taking.found.version
        taking.note(outcome)
        self._result.autorun = autorun_files(self._copy.workspace, changes)

    def _write(self, plan: MergePlan, checked: bytes) -> list[bytes]:
        """Write the plan, or else nothing. Returns the paths that have changed since the check."""
        with files.locked(self._copy.snapshots):
            with self._open() as taking:
                db, left = taking.db, taking.left()
                if checked and (moved := self._moved(taking, checked)):
                    return moved
                if (now := self._plan(taking)) != plan:
                    return [c.path for c in {*now.steps} ^ {*plan.steps}] or [b"."]
                with open_database(self._instance, self._copy.workspace) as target:
                    applying.begin(db, target, plan, [])
                    pending = db.record.unfinished
                    assert isinstance(pending, UnfinishedApply)
                    with explaining_a_cut():
                        skipped = applying.finish(db, target)
                    is_stored = any(span.id == pending.id for span in target.spans())
                if not skipped:
                    self._note_taken(taking, plan.steps, "applied")
                    self._result.left = left
                    self._result.changes = [ChangedPath.of(s, is_covered=True) for s in plan.steps]
                    return []
            if is_stored:  # The user has saved a file in this very moment.
                undo(self._ref, run=pending.id, keep_mine=True, tells_model=False)
            return [step.path for step in skipped]

    def _finish_cut_off(self) -> Taken:
        applied = apply(self._ref)
        if applied.conflicts:
            reason = (
                f"a take that was cut off is finished, but for: {with_reasons(applied.conflicts)}"
            )
            return self._ended("conflict", reason)
        with self._open() as taking:
            taking.db.record.taken = taking.found.version
        return replace(
            self._result, changes=applied.changes, left=applied.left, autorun=applied.autorun
        )

    def into_tree(self) -> Taken:
        if peek_at(self._copy, lambda db: isinstance(db.record.unfinished, UnfinishedApply)):
            return self._finish_cut_off()
        moved: list[bytes] = []
        for _ in range(_MAX_CHECKS):
            if moved:
                self._report(f"merging again, as these have changed meanwhile: {names(moved)}")
            with self._open() as taking:
                if not taking.changes():
                    self._result.left = taking.left()
                    return self._ended("nothing", "it has changed no file")
                plan, checked = self._plan(taking), b""
            if plan.conflicts:
                return self._ended(
                    "conflict", f"these conflict: {with_reasons(decoded(plan.conflicts))}"
                )
            if self._options.check:
                with self._trial() as trial:
                    with self._open() as taking, open_copy(trial) as db:
                        checked = db.record.base
                        moved = trials.write_steps(taking.db, plan.steps, db, self._copy.tree)
                        trials.bring_packages(taking.found, trial)
                    if moved:
                        continue
                    if not self._passes(trial):
                        return self._ended("failed", "its check fails on the merged result")
                    # While the trial lasts, so does its base.
                    moved = self._write(plan, checked)
            else:
                moved = self._write(plan, checked)
            if not moved:
                return self._result
        cause = f"these kept changing, or a program has them open for writing: {names(moved)}"
        raise CtxError("EBUSY", cause, "take it again when they rest, or add --branch B")

    def _message(self, taking: OpenChanges, changes: list[Change]) -> str:
        from cortexfs.models.protocol import CallOrigin
        from cortexfs.operations.commit_messages import message_for

        shown = patch.format_patch(patch.load(taking.db, changes), binary=False)
        origin = CallOrigin(self._task.session, "", self._copy.workspace)
        return message_for(self._agent, origin, taking.task_as_message(), shown)

    def onto_branch(self, name: str) -> Taken:
        with self._open() as taking:
            changes, found = taking.changes(), taking.found
            if not (found.waiting_files() or found.waiting_commits()):
                self._result.left = taking.left()
                return self._ended("nothing", "it has no change or commit that is not taken")
            taking.check_for_branch(changes)
            message = cache(lambda: self._message(taking, changes))
            try:
                planned = plan_branches(
                    found, changes, name, message, squash=False, is_whole=True, may_extend=True
                )
            except BranchConflict as error:
                return self._ended("conflict", str(error))
            self._expected = found.version
        if self._options.check:
            commit = planned.branches[0].commit
            with self._trial(StartingCommit(commit, commit, "")) as trial:
                with self._open() as taking:
                    trials.bring_packages(taking.found, trial)
                if not self._passes(trial):
                    return self._ended("failed", "its check fails on the branch's files")
        with self._open() as taking:
            make_branches(taking.db, planned)
            taking.db.record.on_branch = digest(taking.found.changes)
            self._note_taken(taking, changes, "branched")
            self._result.left = taking.left()
        return replace(self._result, branches=[Branch(*new) for new in planned.branches])


def _check_ended(task: TaskId) -> None:
    for found in task_list.describe([task]):
        if found.state in task_list.ACTIVE:
            remedy = f"first: ctx task wait {task.session}, or ctx task stop {task.session}"
            raise CtxError("EBUSY", f"{task.session} is still {found.state}", remedy)


def _send_back(result: Taken, *, syncs: bool) -> None:
    """Have the agent mend what kept its work from being taken, and wait for it."""
    task = result.task
    if syncs:
        copies.sync(SessionRef(*task))
    if result.result == "conflict":
        text = f"Your work cannot be merged with mine yet, as {result.reason}. Resolve that."
    else:
        where = "merged with my newer work, which your copy has now" if syncs else "committed"
        text = f"The check `{result.check}` fails once your work is {where}. Fix the cause.\n\n"
        text += clip(result.output, _OUTPUT_TOKENS).replace("\0", "")
    tasks.reply(task, text)
    for ended in tasks.wait([task]):
        if ended.state == "asks":
            cause = f"{task.session} asks: {one_line(ended.question or '', 300)}"
            raise CtxError(
                "EAGAIN", cause, f"ctx task answer {task.session} TEXT, and take it again"
            )
        if ended.state != "done":
            cause = f"its agent has not mended it ({ended.state}: {ended.last_words})"
            raise CtxError("EIO", cause, f"see: ctx task show {task.session}")


def _other_attempts(task: TaskId) -> list[str]:
    own = task_list.describe([task])
    if not (own and own[0].group):
        return []
    listed = task_list.list_tasks(project=own[0].project)
    return [other.name for other in listed if other.group == own[0].group and other.id != task]


def take(
    task: TaskId,
    *,
    branch: str | None = None,
    fix: bool = False,
    version: str = "",
    report: Progress = lambda text: None,
) -> Taken:
    """Merge a task's work into the real tree, or put it on a branch, if its check passes there.

    With `fix`, a conflict or a failure goes back to its agent, a few times at most. A `version`
    is that of the summary which the user has seen, and any other is refused.
    """
    result = Taken(task, "refused")
    try:
        for fixes in range(MAX_FIXES + 1):
            _check_ended(task)
            taker = _Taker(task, "" if fixes else version, report)
            result = taker.into_tree() if branch is None else taker.onto_branch(branch)
            result.fixes = fixes
            # The agent cannot see the branch.
            can_mend = branch is None or result.result == "failed"
            if result.is_ok or not (fix and can_mend) or fixes == MAX_FIXES:
                break
            report(f"sending {task.session} back to its agent, as {result.reason}")
            _send_back(result, syncs=branch is None)
    except (CtxError, OSError) as error:
        return replace(result, result="refused", reason=str(explain(error)))
    if result.is_ok:
        tasks.dismiss(task)
    if result.result == "taken":
        result.others = _other_attempts(task)
    return result
