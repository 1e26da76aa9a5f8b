"""Land tasks, each only if its check passes on what would be written.

The merge is written into a trial copy of the real tree, and the check runs there, with no lock
held. Then, under a lock that all takes in the workspace share, the real tree and the task's copy
are compared with what was checked. If either has changed, all of it is done again.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.text import one_line
from cortexfs.agents.execution import project_commands
from cortexfs.agents.prompt.compaction import clip
from cortexfs.checkpoints import patch
from cortexfs.checkpoints.database import Change, open_database
from cortexfs.copies import applying, trials
from cortexfs.copies.branch import BranchConflict, EarlierWorkConflict, make_branches, plan_branches
from cortexfs.copies.changes import digest, source_changes, unresolved_conflicts
from cortexfs.copies.real_tree import read_real_tree
from cortexfs.copies.record import MergePlan, UnfinishedApply, open_copy, peek_at
from cortexfs.copies.store import StartingCommit, WorkspaceCopy
from cortexfs.host import files
from cortexfs.operations import copies, task_list, tasks
from cortexfs.operations.apply import (
    OpenChanges,
    apply,
    explaining_a_cut,
    new_apply_id,
    open_changes,
)
from cortexfs.operations.diff import autorun_files
from cortexfs.operations.repositories import RepositoryPart, joined, parts_of
from cortexfs.operations.results import (
    Branch,
    ChangedPath,
    LeftInCopy,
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
    def cause(self) -> str:
        return self.reason.partition("\n")[0]

    @property
    def is_ok(self) -> bool:
        return self.result in ("taken", "nothing")


_Open = list[tuple[RepositoryPart, OpenChanges]]
# These two are by the prefix of each repository, which is "" for the workspace.
_Plans = dict[str, MergePlan]
_Trials = dict[str, WorkspaceCopy]


def _plan(taking: OpenChanges) -> MergePlan:
    changes = taking.changes()
    plan, paths = taking.plan(changes), {change.path for change in changes}
    unresolved = paths.intersection(unresolved_conflicts(taking.db))
    plan.conflicts |= dict.fromkeys(unresolved, "left unresolved by a sync")
    return plan


def _named(part: RepositoryPart, paths: Iterable[bytes]) -> list[str]:
    return [part.prefix + os.fsdecode(path) for path in paths]


class _Taker:
    """One try at taking one task, in all of its repositories or in none."""

    def __init__(self, task: TaskId, version: str, report: Progress) -> None:
        self._task, self._ref, self._report = task, SessionRef(*task), report
        self._expected = version
        selection = Selection(self._ref)
        self._session = selection.sessions.session(task.session)
        self._instance, self._skipped = selection.instance, never_scanned(selection.instance)
        if not (copy := selection.copy()):
            cause = f"{task.session} has no private copy, so its changes are in your files already"
            raise CtxError("ENODATA", cause, f"to take them back: ctx task rewind {task.session} 0")
        self._copy, options = copy, tasks.options_of(task)
        self._parts = parts_of(self._ref)
        self._copies = {
            one.prefix: one for one in (copy, *copy.companions()) if one.is_made or one is copy
        }
        self._agent = selection.agent.in_project(copy.workspace)
        if (project := self._agent.project()).notice:
            if project.has_lost_check and not options.check:
                raise CtxError("EACCES", "the project's check would be skipped", project.notice)
            report(project.notice)
        check = options.check or project_commands.check_of(self._agent)
        self._options = replace(options, check=check)
        self._result = Taken(task, "taken")
        self.meets_earlier_work = False
        """Whether it was tried together with what the branch holds already."""

    @contextmanager
    def _open(self) -> Iterator[_Open]:
        with ExitStack() as stack:
            opened = [(p, stack.enter_context(open_changes(p.ref, (), False))) for p in self._parts]
            for _, taking in opened:
                # A task's version is those of its copies, one after the other.
                if self._expected and taking.found.version not in self._expected:
                    cause = f"the files of {self._task.session} have changed since they were shown"
                    raise CtxError(
                        "EBUSY", cause, f"look again: ctx task diff {self._task.session}"
                    )
                taking.check_shown()
            yield opened

    def _ended(self, result: Literal["nothing", "conflict", "failed"], reason: str) -> Taken:
        return replace(self._result, result=result, reason=reason)

    def _note_left(self, opened: _Open) -> None:
        self._result.left = joined([(part.prefix, taking.left()) for part, taking in opened])

    @contextmanager
    def _trials(self, starts: dict[str, StartingCommit]) -> Iterator[_Trials]:
        def report(text: str) -> None:
            if text:
                self._report(text)

        hide = self._agent.sandbox_policy().hide
        with trials.trial_for(self._instance, self._copy, starts.get("")) as trial:
            for part in self._parts[1:]:
                other = trial.new_companion(part.ref.repository)
                replace(other, start=starts.get(part.prefix)).save()
            each = (trial, *trial.companions())
            yield {one.prefix: made_copy(self._instance, one.id, hide, report) for one in each}

    def _passes(self, trial: WorkspaceCopy) -> bool:
        from cortexfs.operations.trial_check import run_check  # It loads all of the sandbox.

        self._report(f"checking {self._task.session}: {one_line(self._options.check, 200)}")
        result = run_check(self._agent, self._session, self._options, trial)
        self._result.check, self._result.output = self._options.check, result.content
        return not result.error

    def _moved(self, taking: OpenChanges, plan: MergePlan, checked: bytes) -> list[bytes]:
        """Return the files of the real tree that are not as they were checked, or planned for."""
        if checked:
            now = read_real_tree(taking.copy, self._skipped).tree
            if moved := [c.path for c in source_changes(taking.db, checked, now) if c.has_file]:
                return moved
        if (again := _plan(taking)) != plan:
            return [c.path for c in {*again.steps} ^ {*plan.steps}] or [b"."]
        return []

    def _note_taken(self, part: RepositoryPart, taking: OpenChanges, changes: list[Change]) -> None:
        taking.db.record.taken = taking.found.version
        found = autorun_files(taking.copy.workspace, changes)
        self._result.autorun += [part.prefix + path for path in found]

    def _write(self, plans: _Plans, checked: dict[str, bytes]) -> list[str]:
        """Write the plans, or else nothing. Returns the paths that have changed since the check."""
        apply_id, is_stored = new_apply_id(), False
        with ExitStack() as locks:
            for folder in sorted(copy.snapshots for copy in self._copies.values()):
                locks.enter_context(files.locked(folder))
            with self._open() as opened:
                for part, taking in opened:
                    if moved := self._moved(
                        taking, plans[part.prefix], checked.get(part.prefix, b"")
                    ):
                        return _named(part, moved)
                self._note_left(opened)
                for part, taking in opened:
                    with open_database(self._instance, taking.copy.workspace) as target:
                        applying.begin(taking.db, target, plans[part.prefix], [], apply_id)
                        with explaining_a_cut():
                            skipped = _named(
                                part, (s.path for s in applying.finish(taking.db, target))
                            )
                        is_stored |= any(span.id == apply_id for span in target.spans())
                    if skipped:
                        break
                else:
                    for part, taking in opened:
                        self._note_taken(part, taking, steps := plans[part.prefix].steps)
                        changes = (ChangedPath.of(step, is_covered=True) for step in steps)
                        self._result.changes += [
                            replace(c, path=part.prefix + c.path) for c in changes
                        ]
                    opened[0][1].note("applied")
                    return []
            if is_stored:  # The user has saved a file in this very moment.
                undo(self._ref, run=apply_id, keep_mine=True, tells_model=False)
            return skipped

    def _finish_cut_off(self) -> Taken:
        applied = apply(self._ref)
        if applied.conflicts:
            reason = (
                f"a take that was cut off is finished, but for: {with_reasons(applied.conflicts)}"
            )
            return self._ended("conflict", reason)
        with self._open() as opened:
            for _, taking in opened:
                taking.db.record.taken = taking.found.version
        return replace(
            self._result, changes=applied.changes, left=applied.left, autorun=applied.autorun
        )

    def _fill(self, tried: _Trials, plans: _Plans) -> tuple[dict[str, bytes], list[str]]:
        """Write the plans into the trials. Returns their bases, and the paths that have changed."""
        bases: dict[str, bytes] = {}
        moved: list[str] = []
        with self._open() as opened:
            for part, taking in opened:
                with open_copy(trial := tried[part.prefix]) as db:
                    bases[part.prefix], steps = db.record.base, plans[part.prefix].steps
                    moved += _named(
                        part, trials.write_steps(taking.db, steps, db, taking.copy.tree)
                    )
                    trials.bring_packages(taking.found, trial)
        return bases, moved

    def into_tree(self) -> Taken:
        for copy in self._copies.values():
            if peek_at(copy, lambda db: isinstance(db.record.unfinished, UnfinishedApply)):
                return self._finish_cut_off()
        moved: list[str] = []
        for _ in range(_MAX_CHECKS):
            if moved:
                self._report(f"merging again, as these have changed meanwhile: {names(moved)}")
            with self._open() as opened:
                if not any(taking.changes() for _, taking in opened):
                    self._note_left(opened)
                    return self._ended("nothing", "it has changed no file")
                plans = {part.prefix: _plan(taking) for part, taking in opened}
                conflicts = [t.listed(plans[part.prefix].conflicts) for part, t in opened]
            if any(conflicts):
                return self._ended(
                    "conflict", f"these conflict: {'; '.join(filter(None, conflicts))}"
                )
            if self._options.check:
                with self._trials({}) as tried:
                    checked, moved = self._fill(tried, plans)
                    if moved:
                        continue
                    if not self._passes(tried[""]):
                        return self._ended("failed", "its check fails on the merged result")
                    # While the trial lasts, so does its base.
                    moved = self._write(plans, checked)
            else:
                moved = self._write(plans, {})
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
        plans = {}
        with self._open() as opened:
            for part, taking in opened:
                changes, found = taking.changes(), taking.found
                if not (found.waiting_files() or found.waiting_commits()):
                    continue
                taking.check_for_branch(changes)
                message = cache(partial(self._message, taking, changes))
                try:
                    plans[part.prefix] = plan_branches(
                        found, changes, name, message, squash=False, is_whole=True, may_extend=True
                    )
                except BranchConflict as error:
                    self.meets_earlier_work = isinstance(error, EarlierWorkConflict)
                    return self._ended(
                        "conflict", f"in {part.prefix}: {error}" if part.prefix else str(error)
                    )
            if not plans:
                self._note_left(opened)
                return self._ended("nothing", "it has no change or commit that is not taken")
            self.meets_earlier_work = any(planned.earlier for planned in plans.values())
            self._expected = "".join(taking.found.version for _, taking in opened)
        if self._options.check:
            commits = {prefix: planned.branches[0].commit for prefix, planned in plans.items()}
            with self._trials({p: StartingCommit(c, c, "") for p, c in commits.items()}) as tried:
                with self._open() as opened:
                    for part, taking in opened:
                        trials.bring_packages(taking.found, tried[part.prefix])
                if not self._passes(tried[""]):
                    return self._ended("failed", "its check fails on the branch's files")
        with self._open() as opened:
            for part, taking in opened:
                changes = taking.changes()
                if planned := plans.get(part.prefix):
                    make_branches(taking.db, planned)
                    taking.db.record.on_branch = digest(taking.found.changes)
                    where = part.prefix.rstrip("/")
                    self._result.branches += [Branch(*new, where) for new in planned.branches]
                self._note_taken(part, taking, changes)
            opened[0][1].note("branched")
            self._note_left(opened)
        return self._result


def _check_ended(task: TaskId) -> None:
    for found in task_list.describe([task]):
        if found.state in task_list.ACTIVE:
            remedy = f"first: ctx task wait {task.session}, or ctx task stop {task.session}"
            raise CtxError("EBUSY", f"{task.session} is still {found.state}", remedy)


def _request(result: Taken, branch: str | None, meets_earlier_work: bool) -> str:
    """Return what its agent is told about a task that could not be taken."""
    if branch is None:
        where, remedy = "merged with my newer work, which your copy has now", ""
    elif meets_earlier_work:
        where = f"merged with the branch {branch}, which your copy has now"
        remedy = f" First commit your work, and run `git merge {shlex.quote(branch)}`."
    else:
        where, remedy = "committed", ""
    if result.result == "conflict":
        return f"Your work cannot be merged with mine yet, as {result.cause}. Resolve that.{remedy}"
    text = f"The check `{result.check}` fails once your work is {where}. Fix the cause.{remedy}\n\n"
    return text + clip(result.output, _OUTPUT_TOKENS).replace("\0", "")


def _send_back(task: TaskId, text: str) -> None:
    """Have the agent mend what kept its work from being taken, and wait for it."""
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
            lacks_work = branch is None or taker.meets_earlier_work
            # Only the user can commit the work of theirs on which a change builds.
            can_mend = lacks_work or result.result == "failed"
            if result.is_ok or not (fix and can_mend) or fixes == MAX_FIXES:
                break
            report(f"sending {task.session} back to its agent, as {result.cause}")
            if lacks_work:
                copies.sync(SessionRef(*task))
            _send_back(task, _request(result, branch, taker.meets_earlier_work))
    except (CtxError, OSError) as error:
        return replace(result, result="refused", reason=str(explain(error)))
    if result.is_ok:
        tasks.dismiss(task)
    if result.result == "taken":
        result.others = _other_attempts(task)
    return result
