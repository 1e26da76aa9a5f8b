"""Where `--from` starts a task: at a commit, or at a step of another task."""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.session_layout import MESSAGES
from cortexfs.agents.sessions import isolation, rewinds, task_options
from cortexfs.agents.sessions.session import Session
from cortexfs.checkpoints import database
from cortexfs.checkpoints.database import REWIND_PREFIX
from cortexfs.checkpoints.history import History
from cortexfs.copies import rewinding, trials
from cortexfs.copies.changes import check_synced
from cortexfs.copies.record import open_copy, peek_at
from cortexfs.copies.store import StartingCommit, WorkspaceCopy
from cortexfs.operations.results import names
from cortexfs.operations.rewind import plan_in_real_tree
from cortexfs.operations.task_names import find_task
from cortexfs.operations.task_steps import TaskHistory
from cortexfs.sandbox.workspace_paths import never_scanned


class TaskStep(NamedTuple):
    """A step of a task, or with no number, the task as it is now."""

    history: TaskHistory
    number: int | None


def _step(name: str, number: int | None, workspace: str) -> TaskStep:
    history = TaskHistory(find_task(name, workspace))
    if (top := history.copy.workspace if history.copy else history.workspace) != workspace:
        raise invalid(f"the task {name} works in {top or 'no workspace'}", "start from there")
    if number is not None:
        history.last_seq_of(number)
        if history.has_checkpoints:
            history.read(lambda db: history.check_recorded(db, number))
    if history.copy and not history.copy.has_start:
        raise CtxError("ENODATA", f"the files of {name} were discarded", "leave out --from")
    return TaskStep(history, number)


def find(name: str, workspace: str) -> StartingCommit | TaskStep:
    """Read REF, TASK or TASK@STEP."""
    if named := re.fullmatch(r"(.+)@([0-9]{1,9})", name):
        return _step(named[1], int(named[2]), workspace)
    commit = None
    with suppress(CtxError):
        commit = isolation.starting_commit(workspace, name)
    try:
        step = _step(name, None, workspace)
    except CtxError as error:
        if commit:
            return commit
        if error.code != "ENOENT" and re.fullmatch(r"[\w./-]+", name):
            raise
        cause = f"there is no task, commit or branch {name[:80]!r} in {workspace}"
        raise CtxError("ENOENT", cause, "see: ctx task ls --all; git branch --all") from None
    if commit:
        remedy = f"write {commit.branch or commit.commit}, or {'/'.join(step.history.owner)}"
        raise invalid(f"{name} names both a task and a commit", remedy)
    return step


def rewind_twin(source: TaskStep, twin: WorkspaceCopy) -> None:
    """Take a duplicate of the task's copy, and its companions, back to the step."""
    assert source.history.copy
    originals = {copy.prefix: copy for copy in source.history.copy.with_companions()}
    for copy in twin.with_companions():
        if copy.is_made:
            _rewind_one(source, originals[copy.prefix], copy)


def _rewind_one(source: TaskStep, original: WorkspaceCopy, twin: WorkspaceCopy) -> None:
    history, position = source.history, None
    if source.number is not None:
        seq = history.last_seq_of(source.number)
        position = peek_at(original, lambda db: history.position_at(db, seq))
    with open_copy(twin) as db:
        check_synced(db)
        if db.record.unfinished:
            raise CtxError("EBUSY", f"an apply of {history.session.name} was cut off", "finish it")
        if not position:
            return
        if not db.has(position.tree):
            raise CtxError("EBUSY", "that step has only just ended", "try again")
        now = rewinding.present_position(db, 0, position.rules)
        done = rewinding.rewind(db, position, now, REWIND_PREFIX)
        # The new task has nothing to undo.
        for table in ("runs", "intervals", "positions"):
            db.db.execute(f"delete from {table}")
    if lost := [change.name for change in (*done.plan.lost, *done.plan.conflicts)]:
        cause = f"no checkpoint has these as they were at that step: {names(lost)}"
        raise CtxError("ENODATA", cause, "name a later step")


def undo_later_steps(source: TaskStep, copy: WorkspaceCopy) -> None:
    """In a new copy of the real tree, undo what a task has changed there after the step."""
    task = source.history
    if source.number is None or not task.has_checkpoints:
        return
    with open_copy(copy) as db, database.open_database(task.instance, task.workspace) as real:
        history = History(real, never_scanned(task.instance))
        if not (planned := plan_in_real_tree(task, history, task.moment_of(real, source.number))):
            return
        plan = planned[1]
        steps = [step for step in plan.steps if step.path not in plan.ignored]
        left = [change.path for change in plan.conflicts if change.path not in plan.ignored]
        if left := left or trials.write_steps(real, steps, db, ""):
            cause = f"someone else may have changed these since that step: {names(left)}"
            raise CtxError("EBUSY", cause, "name a later step")


def inherit_conversation(source: TaskStep, session: Session) -> None:
    """Give a new session the task's messages up to the step, and its check."""
    history, number = source
    old, ranges = history.session, history.session.settings().rewound
    if number is not None:
        ranges = rewinds.at_step(old, history.steps, number).ranges
    messages = [message for _, message in old.standing_messages(ranges)[0]]
    if not messages:
        return
    for name in ("workspace", "cwd"):
        session.set(name, old.get(name))
    # Reasoning state is bound to the prefix that it was made with.
    plain = (msgspec.structs.replace(message, opaque=None) for message in messages)
    session.files.put(MESSAGES, b"".join(map(frames.line, plain)))
    session.save("session", msgspec.structs.replace(session.settings(), unattended=True))
    if check := task_options.stored(old).check:
        session.save("options", {"check": check})
    if number is not None and history.steps and history.steps[-1].start.kind != "loop":
        session.add_notice(
            f"Your files are as they were after step {number} of {len(history.steps)} of that work"
        )
