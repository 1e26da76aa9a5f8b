"""Checkpoints around the calls of a session that may write."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

import trio

from cortexfs.abi.errors import CtxError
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
    """Gives each run its `RunCheckpoint`s at its first write. The conversation owns it."""

    def __init__(
        self, agent: AgentDefinition, session: Session, sandbox: SessionSandbox, current: CurrentRun
    ) -> None:
        self._agent = agent
        self._session = session
        self._sandbox = sandbox
        self._current = current
        self._checkpoints: list[RunCheckpoint] = []
        """That of the workspace, and then those of the copies of further repositories."""

    def _of_run(self) -> "list[RunCheckpoint]":
        active, workspace = self._current.active, self._session.get("workspace")
        if not (active and workspace and self._may_write()):
            return []
        self._checkpoints = self._checkpoints or self._new_checkpoints(active, workspace)
        return self._checkpoints

    async def get_ready(self) -> None:
        """Ask git now what the first checkpoint will ask, while the run is being stored."""
        from cortexfs.checkpoints.ignore_rules import outer_rules

        environment = self._sandbox.environment
        with suppress(CtxError, OSError):  # The checkpoint meets the same error.
            if environment.workspace and not environment.copy and self._may_write():
                await trio.to_thread.run_sync(outer_rules, environment.workspace)

    async def take_first(self) -> None:
        """Take the run's first checkpoints now, which its first write would have to wait for."""
        for checkpoint in self._of_run():
            await checkpoint.start()

    @asynccontextmanager
    async def changing(self, call: WritingCall) -> AsyncIterator[None]:
        """Sync the history, so that a crash cannot repeat the call, and record what it changes."""
        await self._session.files.sync()
        async with AsyncExitStack() as stack:
            for checkpoint in self._of_run():
                await stack.enter_async_context(checkpoint.around(call))
            yield

    def _may_write(self) -> bool:
        policy = self._agent.sandbox_policy()
        if self._sandbox.environment.copy and any(mount.writable for mount in policy.mounts):
            return True  # That may be a further repository, which is copied too.
        return policy.access("mount", "workspace") == "write"

    def _new_checkpoints(self, active: ActiveRun, workspace: str) -> "list[RunCheckpoint]":
        # These imports load SQLite, which a run that only reads should not pay for.
        from cortexfs.agents.execution.run_checkpoint import RunCheckpoint

        instance, run = (
            self._agent.instance,
            (active, self._agent.name, self._sandbox.has_background),
        )
        if not (copy_id := self._sandbox.environment.copy):
            return [RunCheckpoint(instance, workspace, *run)]
        from cortexfs.agents.execution.private_copy import CopyCheckpoint

        copy = WorkspaceCopy.load(instance, copy_id)
        return [
            CopyCheckpoint(instance, one.workspace, *run, one) for one in copy.with_companions()
        ]

    async def end_step(self, kind: StepKind, becomes_idle: bool) -> None:
        """Take a checkpoint between two steps of a program, all of whose life is one call."""
        await self._sandbox.set_idle(becomes_idle)
        for checkpoint in self._checkpoints:
            await checkpoint.end_step(kind)
        self._sandbox.refresh_copy()

    async def end_run(self) -> tuple[list[Event], int]:
        """Return the notices that close the run, and how many files it has changed."""
        checkpoints, self._checkpoints = self._checkpoints, []
        notices: list[Event] = []
        for checkpoint in reversed(checkpoints):  # The workspace's sums them all up.
            notices += await checkpoint.close()
        return notices, checkpoints[0].files if checkpoints else 0
