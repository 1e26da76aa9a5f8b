"""A run's part in its session's private copy: making it first, and saying what waits in it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.events import Event, Notice
from cortexfs.abi.requests import Send
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution.run_checkpoint import RunCheckpoint
from cortexfs.agents.sessions import isolation
from cortexfs.agents.sessions.session import Session
from cortexfs.checkpoints.call_kinds import StepKind
from cortexfs.checkpoints.database import CheckpointDatabase, Opener, Position
from cortexfs.copies import dropping, making, marks, repository
from cortexfs.copies.changes import CopyChanges, WaitingWork, check_synced
from cortexfs.copies.record import CopyDatabase, look_at, open_copy
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.sandbox.spec import SessionEnvironment
from cortexfs.sandbox.workspace.copy_files import made_companions, made_copy


async def prepare(
    agent: AgentDefinition,
    session: Session,
    send: Send,
    environment: SessionEnvironment,
    report: Callable[[str], None],
) -> WorkspaceCopy:
    """Return the session's copy, and make it now if it has no files."""

    def report_from_thread(text: str) -> None:
        trio.from_thread.check_cancelled()
        if text:
            trio.from_thread.run_sync(report, text)

    def make() -> WorkspaceCopy:
        dropping.remove_expired(agent.instance)
        isolation.register(agent, session, send, environment.workspace, environment.copy)
        try:
            copy = made_copy(agent.instance, environment.copy, policy.hide, report_from_thread)
            others = made_companions(agent.instance, copy, policy, report_from_thread)
        except BaseException:
            if is_new:
                making.remove_quietly([WorkspaceCopy.load(agent.instance, environment.copy)])
            raise
        for one in (copy, *others):
            look_at(one, check_synced)
        return copy

    policy, is_new = agent.sandbox_policy(), not (send.copy or session.settings().copy)
    return await trio.to_thread.run_sync(make)


def _reports_writes_below_overlay() -> bool:
    """Before Linux 6.5, inotify did not tell an overlay's upper folder of a write to a file."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 5)


@dataclass
class CopyCheckpoint(RunCheckpoint):
    """The checkpoints of a run in a private copy. They are kept with the copy."""

    copy: WorkspaceCopy

    @property
    def tree(self) -> str:
        return self.copy.tree

    @property
    def has_events(self) -> bool:
        return not self.copy.lower_layers or _reports_writes_below_overlay()

    def opener(self) -> Opener | None:
        return None if self.copy.is_temp else partial(open_copy, self.copy)

    def complete(self, db: CheckpointDatabase, position: Position) -> Position:
        assert isinstance(db, CopyDatabase)
        head, branch = repository.head_of(self.copy)
        return position._replace(starts=len(db.record.starts), head=head, branch=branch)

    def has_moved_without_files(self) -> bool:
        last = self.position
        return bool(last and (last.head, last.branch) != repository.head_of(self.copy))

    def _relative(self, path: str) -> bytes | None:
        """A further repository may be mounted anywhere, so a path inside says nothing about it."""
        return None if self.copy.owner else super()._relative(path)

    async def end_step(self, kind: StepKind) -> None:
        """All that changes in a copy counts as the run's, since the user works in the real tree."""
        await super().end_step("call")

    def _waiting(self, copy: WorkspaceCopy) -> WaitingWork | None:
        if self.has_background():
            marks.add(copy.folder, marks.UNWATCHED)
        return look_at(copy, lambda db: CopyChanges(db).waiting())

    def _waiting_elsewhere(self, copy: WorkspaceCopy) -> dict[str, WaitingWork]:
        found = {other.prefix: self._waiting(other) for other in copy.with_companions()[1:]}
        return {prefix: work for prefix, work in found.items() if work}

    async def close(self) -> list[Event]:
        """Also tell the user where the changes are. `files` then counts those that wait."""
        notices = await super().close()
        if self.copy.is_temp or self.copy.owner or self.active.run.send.copy:
            return notices
        try:
            copy = WorkspaceCopy.at(self.copy.folder)
            work = await trio.to_thread.run_sync(self._waiting, copy)
            others = await trio.to_thread.run_sync(self._waiting_elsewhere, copy)
        except (CtxError, OSError) as error:
            text = f"warning: the private copy cannot be read: {explain(error).cause}"
            return [*notices, Notice(text, is_warning=True)]
        self.files = sum(part.files for part in (work, *others.values()) if part)
        parts = [str(work)] if work else []
        parts += [f"in {prefix} {part}" for prefix, part in others.items()]
        if parts:
            listed = "; ".join(parts)
            text = f"changes wait in a private copy ({listed}); review: {copy.command('diff')}"
            notices.append(
                Notice(f"{one_line(text, 600)}, then `apply` or `discard`", is_warning=True)
            )
        return notices
