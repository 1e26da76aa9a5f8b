"""Sync, discard, find and describe a session's private copy."""

import os
import subprocess

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.names import socket_key
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions import run_records
from cortexfs.agents.sessions.session import Session
from cortexfs.client.project_settings import hide_lists
from cortexfs.copies import marks
from cortexfs.copies.changes import CopyChanges
from cortexfs.copies.record import UnfinishedApply, look_at, open_copy
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.memory import waiting as waiting_memory
from cortexfs.operations.repositories import joined, parts_of
from cortexfs.operations.results import ChangedPath, Synced, decoded, names, with_reasons
from cortexfs.operations.selection import Selection
from cortexfs.operations.sessions import SessionRef, check_idle
from cortexfs.sandbox.workspace_paths import check_present, never_scanned
from cortexfs.service import status_reader


def release(agent: AgentDefinition, session: Session) -> None:
    """End the sandbox of an idle session, which holds its copy."""
    check_idle(agent.name, session)
    # Connecting to an agent that sleeps would wake it.
    if status_reader.read(agent.status_folder, socket_key(f"agent/{agent.name}")):
        from cortexfs.client.socket import SocketClient
        from cortexfs.terminal.terminal_frames import StopTerminal

        with SocketClient(agent.socket) as client:
            client.ask(StopTerminal(session=session.name))


def waiting_work(copy: WorkspaceCopy) -> str:
    """Return what waits in a copy and its own use of disk, or "" if nothing waits."""
    if copy.is_dropped or not copy.is_made:
        return ""
    made = [one for one in (copy, *copy.companions()) if one.is_made]
    found = {one.prefix: look_at(one, lambda db: CopyChanges(db).waiting()) for one in made}
    if not (work := "; ".join(f"in {at} {w}" if at else str(w) for at, w in found.items() if w)):
        return ""
    command = ["du", "-shc", *(one.folder for one in made)]
    sizes = subprocess.run(command, capture_output=True, text=True).stdout
    total = sizes.strip().rpartition("\n")[2].split()
    return one_line(f"waiting: {work}, {total[0] if total else '?'} on disk", 400)


def describe(copy: WorkspaceCopy) -> str:
    """Like `waiting_work`, but a copy that cannot be read counts as waiting."""
    try:
        return waiting_work(copy)
    except (CtxError, OSError) as error:
        return f"waiting, but unreadable: {explain(error).cause}"


def path(ref: SessionRef, repository: str = "") -> str:
    """Return the host folder that holds the copy's files, or those of a further repository."""
    copy = Selection(ref).required_copy()
    copy.check_kept()
    if repository:
        copies = {one.workspace: one for one in (copy, *copy.companions())}
        if (real := os.path.realpath(repository)) not in copies:
            cause = f"{copy.session} has no copy of {real}"
            raise CtxError("ENOENT", cause, f"it has copies of: {names(copies)}")
        copy = copies[real]
    look_at(copy, lambda db: None)
    marks.add(copy.folder, marks.HANDED_OUT)
    return copy.tree


def _notice(result: Synced, has_moved_head: bool, repository: str) -> str:
    text = "The user has merged their newer work into your copy"
    if repository:
        text += f" of {repository}"
    if changed := [change.path for change in result.changes if change.has_file]:
        text += f", in: {names(changed, 1000)}"
    if has_moved_head:
        text += ". HEAD has moved to their commit, with your own commits on top"
    if result.marked:
        text += f". Resolve the conflict markers in: {names(result.marked, 1000)}"
    if others := {p: why for p, why in result.conflicts.items() if p not in result.marked}:
        text += f". Edit, remove or touch each of these conflicts: {with_reasons(others)}"
    return text


def sync(ref: SessionRef) -> Synced:
    """Merge the real tree's present state into the copy, and tell the agent. Its sandbox ends.

    Conflicts are left in the copy, and an apply refuses them until they are resolved.
    """
    return joined([(part.prefix, _sync_one(part.ref)) for part in parts_of(ref)])


def _sync_one(ref: SessionRef) -> Synced:
    from cortexfs.copies import syncing
    from cortexfs.sandbox.workspace.copy_files import hidden_paths

    selection = Selection(ref)
    copy = selection.required_copy()
    copy.check_kept()
    check_present(copy.workspace)
    release(selection.agent, session := selection.sessions.session(copy.session))
    skipped = never_scanned(selection.instance)
    hide = selection.agent.in_project(copy.owner or copy.workspace).sandbox_policy().hide
    if copy.owner:
        hide += hide_lists(selection.instance, copy.workspace)
    is_hidden = hidden_paths(selection.instance, copy.workspace, hide, skipped)
    with copy.unused(), open_copy(WorkspaceCopy.at(copy.folder)) as db:
        if isinstance(db.record.unfinished, UnfinishedApply):
            raise CtxError("EBUSY", "an apply was cut off", f"finish it: {copy.command('apply')}")
        try:
            outcome = syncing.sync(db, skipped, is_hidden)
        except OSError as error:
            cause = f"the sync stopped halfway: {explain(error).cause}"
            raise CtxError("EIO", cause, "correct that, and sync again to finish") from None
    result = Synced(
        copy.session,
        [ChangedPath.of(step, is_covered=True) for step in outcome.plan.steps],
        decoded(outcome.plan.conflicts),
        list(map(os.fsdecode, outcome.plan.marked)),
        list(map(os.fsdecode, outcome.kept)),
    )
    if session.exists() and (result.changes or result.conflicts or outcome.has_moved_head):
        session.add_notice(_notice(result, outcome.has_moved_head, ref.repository))
    return result


def discard(ref: SessionRef) -> str:
    """Drop the copy's files, and return its session's name. The next run gets a new copy."""
    from cortexfs.copies import making

    selection = Selection(ref)
    copy = selection.required_copy()
    release(selection.agent, session := selection.sessions.session(copy.session))
    waiting_memory.drop(selection.instance, copy.id)
    if session.settings().copy != copy.id:  # Its session was removed by hand.
        making.remove(copy)
    elif copy.has_start:
        making.discard(copy)
        session.save("task", "")
        session.save("setup", "")
        run_records.note_outcome(session, "discarded")
        session.add_notice("The user discarded your copy. It is as the real tree is, again.")
    return copy.session


def remove(agent: AgentDefinition, session: Session, copy: WorkspaceCopy) -> None:
    """Remove the copy of a session that is to be removed."""
    from cortexfs.copies import making

    release(agent, session)
    waiting_memory.remove(agent.instance, copy.id)
    making.remove(copy)
