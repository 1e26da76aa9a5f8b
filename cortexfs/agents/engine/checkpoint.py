"""The checkpoints of a workspace before and after one run, which undo compares."""

from collections.abc import Callable

import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.events import Event, Notice
from cortexfs.abi.text import one_line
from cortexfs.checkpoints import database
from cortexfs.checkpoints.changes import between
from cortexfs.checkpoints.scan import scan
from cortexfs.sandbox.workspace import KERNEL_FOLDERS, instance_folders
from cortexfs.service.instance import Instance


def never_scanned(instance: Instance) -> list[str]:
    """Return the folders that no checkpoint enters."""
    return [*instance_folders(instance), *KERNEL_FOLDERS]


class RunCheckpoint:
    """The two checkpoints of one run. `AgentSteps` owns it until the run ends.

    The first is taken only when a tool is about to write, so a run that only reads pays nothing.
    """

    def __init__(self, instance: Instance, workspace: str, owner: tuple[str, str, str]) -> None:
        """`owner` is the run's id, agent and session."""
        self._instance = instance
        self._workspace = workspace
        self._who = owner
        self._lock = trio.Lock()
        self._tried = False
        self._opened: tuple[int, bytes, bytes] | None = None

    def _open(self) -> None:
        with database.open_database(self._instance, self._workspace) as db:
            skipped = never_scanned(self._instance)
            root, rules = scan(db, None, skipped, trio.from_thread.check_cancelled)
            opened = db.begin(self._who, rules, root), rules, root
        self._opened = opened

    def _close(self, number: int, rules: bytes, before: bytes) -> list[str]:
        """Take the closing checkpoint. Return the files that undo cannot bring back."""
        with database.open_database(self._instance, self._workspace) as db:
            after, _ = scan(db, rules, never_scanned(self._instance))
            # Ignored files change in every build; only their loss is worth a notice.
            lost = [
                change.name
                for change in between(db, before, after)
                if change.old
                and change.uncovered
                and (not change.new or change.old.kind == "large")
            ]
            db.finish(number, after)
            db.prune()
        return lost

    async def open(self, emit: Callable[[Event], None]) -> None:
        async with self._lock:
            if not self._tried:
                try:
                    await trio.to_thread.run_sync(self._open)
                except (CtxError, OSError) as error:
                    cause = explain(error).cause
                    emit(Notice(one_line(f"undo will not cover this workspace: {cause}", 400)))
                self._tried = True

    async def close(self) -> list[Event]:
        if self._opened is None:
            return []
        try:
            lost = await trio.to_thread.run_sync(self._close, *self._opened)
        except (CtxError, OSError) as error:
            return [Notice(one_line(f"the closing checkpoint failed: {explain(error).cause}", 400))]
        text = f"undo cannot restore these, which are ignored or too large: {', '.join(lost)}"
        return [Notice(one_line(text, 400))] if lost else []
