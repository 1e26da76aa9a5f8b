"""Checkpoints around the calls of a session that may write."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from cortexfs.abi.events import Event
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.agents.execution.wrappers import WritingCall
from cortexfs.agents.runs.run import ActiveRun, CurrentRun
from cortexfs.agents.sessions.session import Session
from cortexfs.checkpoints.call_kinds import StepKind
from cortexfs.copies.store import WorkspaceCopy

if TYPE_CHECKING:
    from cortexfs.agents.execution.run_checkpoint import RunCheckpoint


class ChangeTracker:
    """Gives each run its `RunCheckpoint` at its first write. The conversation owns it."""

    def __init__(
        self, agent: AgentDefinition, session: Session, sandbox: SessionSandbox, current: CurrentRun
    ) -> None:
        self._agent = agent
        self._session = session
        self._sandbox = sandbox
        self._current = current
        self._checkpoint: RunCheckpoint | None = None

    @asynccontextmanager
    async def changing(self, call: WritingCall) -> AsyncIterator[None]:
        """Sync the history, so that a crash cannot repeat the call, and record what it changes."""
        await self._session.files.sync()
        active, workspace = self._current.active, self._session.get("workspace")
        if not (active and workspace and self._may_write()):
            yield
            return
        self._checkpoint = self._checkpoint or self._new_checkpoint(active, workspace)
        async with self._checkpoint.around(call):
            yield

    def _may_write(self) -> bool:
        return self._agent.sandbox_policy().access("mount", "workspace") == "write"

    def _new_checkpoint(self, active: ActiveRun, workspace: str) -> "RunCheckpoint":
        # These imports load SQLite, which a run that only reads should not pay for.
        from cortexfs.agents.execution.run_checkpoint import RunCheckpoint

        instance = self._agent.instance
        run = instance, workspace, active, self._agent.name, self._sandbox.has_background
        if not (copy := self._sandbox.environment.copy):
            return RunCheckpoint(*run)
        from cortexfs.agents.execution.private_copy import CopyCheckpoint

        return CopyCheckpoint(*run, WorkspaceCopy.load(instance, copy))

    async def end_step(self, kind: StepKind, becomes_idle: bool) -> None:
        """Take a checkpoint between two steps of a program, all of whose life is one call."""
        await self._sandbox.set_idle(becomes_idle)
        if self._checkpoint:
            await self._checkpoint.end_step(kind)
        self._sandbox.refresh_copy()

    async def end_run(self) -> tuple[list[Event], int]:
        """Return the notices that close the run, and how many files it has changed."""
        checkpoint, self._checkpoint = self._checkpoint, None
        if not checkpoint:
            return [], 0
        notices = await checkpoint.close()
        return notices, checkpoint.files
