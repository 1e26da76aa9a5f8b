"""What takes the place of checkpoints for a run that works in a private copy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.events import Event, Notice
from cortexfs.agents.engine.run import ActiveRun
from cortexfs.agents.execution.checks import WritingCall
from cortexfs.copies import changes
from cortexfs.copies.store import WorkspaceCopy


@dataclass
class RunCapture:
    """Stores the bases of what a run changes. `AgentSteps` owns it until the run ends."""

    copy: WorkspaceCopy
    active: ActiveRun
    files: int = 0
    """Once it is closed, how many changed files wait in the copy."""

    async def _capture(self) -> None:
        # The next capture makes up for one that fails, and `close` reports a lasting failure.
        with trio.CancelScope(shield=True), suppress(CtxError, OSError):
            await trio.to_thread.run_sync(changes.capture, self.copy)

    @asynccontextmanager
    async def around(self, call: WritingCall) -> AsyncIterator[None]:
        await self._capture()
        try:
            yield
        finally:
            await self._capture()

    async def close(self) -> list[Event]:
        """Return the notice that tells the user where the changes are."""
        copy = self.copy
        if copy.is_temp or self.active.run.send.copy:
            return []
        try:
            if not (summary := await trio.to_thread.run_sync(changes.waiting, copy)):
                return []
            self.files = summary.files
            text = f"changes wait in a private copy ({summary}); review: {copy.command('diff')}"
            text += ", then `apply` or `discard`"
        except (CtxError, OSError) as error:
            text = f"warning: the private copy cannot be read: {explain(error).cause}"
        return [Notice(text, is_warning=True)]
