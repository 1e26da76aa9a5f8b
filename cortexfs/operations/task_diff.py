"""Show a task's change: all of it, or what is new since the user's last reply."""

from collections.abc import Sequence
from functools import partial

from cortexfs.abi.events import Start, Usage
from cortexfs.agents.sessions.journal_steps import runs_of
from cortexfs.checkpoints import database, patch
from cortexfs.checkpoints.attribution import OVERLAP
from cortexfs.checkpoints.database import Change
from cortexfs.checkpoints.differences import ancestors
from cortexfs.checkpoints.history import History
from cortexfs.checkpoints.ignored_changes import ignored_roots
from cortexfs.copies import rewinding
from cortexfs.copies.changes import CopyChanges, check_synced, source_changes
from cortexfs.copies.record import CopyDatabase, look_at
from cortexfs.operations.diff import (
    LoadedDiff,
    PatchKind,
    autorun_files,
    diff,
    unshown_files,
    with_patch,
)
from cortexfs.operations.repositories import joined, parts_of
from cortexfs.operations.results import ChangedPath, Diff
from cortexfs.operations.selection import Selection
from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.task_steps import TaskHistory, seconds_of
from cortexfs.sandbox.workspace_paths import never_scanned


def _last_reply(task: TaskHistory) -> Start | None:
    """Return the start of the latest run that a message of the user's began."""
    found, earlier = None, ""
    for start, events in runs_of(task.session):
        # A job that goes on after a restart or an answer gives each run its own id as a prefix.
        job = start.run.partition(".")[0] if "." in start.run else ""
        is_message = start.kind in ("loop", "program") and bool(start.task)
        is_chat = start.kind == "command" and any(isinstance(e, Usage) for e in events)
        if (is_message or is_chat) and not (job and job == earlier):
            found = start
        earlier = job or earlier
    return found


class _Differ:
    """Makes one diff."""

    def __init__(self, task: TaskHistory, paths: Sequence[str], kind: PatchKind) -> None:
        self._task, self._paths, self._kind = task, paths, kind
        self._selection = Selection(SessionRef(*task.owner))

    def _found(
        self, db: database.CheckpointDatabase, top: str, changes: list[Change]
    ) -> LoadedDiff:
        task = self._task
        remedy = f"list them: ctx task diff {task.session.name} --stat"
        changes = self._selection.at_paths(changes, self._paths, top, remedy)
        result = Diff(
            task.session.name,
            changes=[ChangedPath.of(change, is_covered=True) for change in changes],
            unshown=unshown_files(changes),
            autorun=autorun_files(top, changes),
        )
        return result, [] if self._kind == "none" else patch.load(db, changes)

    def in_copy(self, db: CopyDatabase, start: Start) -> LoadedDiff:
        check_synced(db)
        found, position = CopyChanges(db), self._task.position_at(db, start.seq)
        found.note_shown()
        earlier = rewinding.files_at(db, position).tree if position else found.tree
        changes = [
            change
            for change in source_changes(db, earlier, found.tree)
            if found.refused.keys().isdisjoint((change.path, *ancestors(change.path)))
        ]
        return self._found(db, db.copy.workspace, changes)

    def in_real_tree(self, start: Start | None) -> LoadedDiff:
        task = self._task
        with database.open_database(task.instance, task.workspace) as db:
            history = History(db, never_scanned(task.instance))
            moment = seconds_of(start.time) if start else task.moment_of(db, 0)
            first, found = history.changes_since(*task.owner, moment)
            ignored = ignored_roots(db, first.rules, found.changes) if first else {}
            changes = [change for change in found.changes if change.path not in ignored]
            doubts = {c: found.doubts[c.path] for c in changes if c.path in found.doubts}
            certain = [change for change in changes if doubts.get(change) != OVERLAP]
            result, files = self._found(db, task.workspace, certain)
            result.doubtful = [(ChangedPath.of(change), why) for change, why in doubts.items()]
            return result, files


def task_diff(
    task: tuple[str, str],
    *,
    since_reply: bool = False,
    paths: Sequence[str] = (),
    kind: PatchKind = "full",
) -> Diff:
    """Return what waits in a task's copy or, if it has none, what all its runs have changed.

    `since_reply` keeps only what has changed since the user's last message, apart from syncs.
    """
    history = TaskHistory(task)
    start = _last_reply(history) if since_reply else None
    if history.copy and not (start and history.copy.is_made):
        return diff(SessionRef(*task), paths=paths, kind=kind)
    if not history.has_checkpoints:
        return Diff(history.session.name)
    if not (history.copy and start):
        return with_patch(_Differ(history, paths, kind).in_real_tree(start), "", kind)
    others = {other.workspace: other for other in history.copy.companions()}
    results = []
    for part in parts_of(SessionRef(*task), paths):
        look = partial(_Differ(history, part.paths, kind).in_copy, start=start)
        loaded = look_at(others.get(part.ref.repository, history.copy), look)
        results.append((part.prefix, with_patch(loaded, part.prefix, kind)))
    return joined(results)
