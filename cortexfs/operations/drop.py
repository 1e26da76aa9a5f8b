"""Drop a task's work, and have it back within a week."""

from contextlib import suppress
from typing import Literal, NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.agents.sessions import run_records
from cortexfs.copies import dropping, marks
from cortexfs.operations import task_copies, tasks
from cortexfs.operations.copies import release
from cortexfs.operations.selection import Selection
from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.task_ids import TaskId


class Dropped(NamedTuple):
    """A task that is no longer listed."""

    task: TaskId
    was_running: bool
    work: Literal["kept", "in_real_tree", "none"]
    """Where its work is: in its copy, in the user's files, or nowhere since it had not started."""


def drop(task: TaskId) -> Dropped:
    """Stop a task, and close it. Its private copy is kept for a week."""
    was_running, selection = tasks.stop(task), Selection(SessionRef(*task))
    session, copy = selection.sessions.session(task.session), selection.own_copy()
    if not (session.last_event() or (copy and copy.is_made)):
        tasks.dismiss(task)
        task_copies.abandon([task])
        return Dropped(task, was_running, "none")
    if copy and not session.get("state"):  # With its job gone, only this lets it be named.
        session.set("workspace", copy.workspace)
        session.set("state", "idle")
    if copy and not copy.is_dropped:
        release(selection.agent, session)
        marks.add(copy.folder, marks.DROPPED)
    with suppress(OSError):  # On a full disk, the user most needs to drop something.
        run_records.note_outcome(session, "discarded")
    tasks.dismiss(task)
    dropping.remove_expired(selection.instance)
    return Dropped(task, was_running, "kept" if copy else "in_real_tree")


def restore(task: TaskId) -> bool:
    """Make a dropped task's work wait again. Returns False if it was not dropped."""
    selection = Selection(SessionRef(*task))
    dropping.remove_expired(selection.instance)
    session, copy = selection.sessions.session(task.session), selection.own_copy()
    if not (copy and copy.has_start):
        cause = f"{task.session} has no work to restore: a dropped copy is kept for a week"
        raise CtxError("ENODATA", cause)
    if not copy.is_dropped:
        return False
    marks.clear(copy.folder, marks.DROPPED)
    if last := session.last_event():
        outcomes = run_records.outcomes(session)
        if outcomes.get(last.seq) == "discarded":
            del outcomes[last.seq]
            session.save("outcomes", outcomes)
    return True
