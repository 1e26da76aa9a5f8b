"""Answer the hooks of a coding agent that runs in the sandbox, with recall and lessons.

Anything in the sandbox can send these requests. They only read, and only the memory that the
agent's policy allows at that moment, so they give no more than `memory.search` does.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from cortexfs.abi import frames
from cortexfs.memory.hook_context import HookContext
from cortexfs.tools.protocol import HookEvent, Result, SandboxToolRequest

if TYPE_CHECKING:
    from cortexfs.memory.scope import MemoryScope

# The sandbox chooses what the runtime keeps here, so all of it is bounded.
_MAX_SESSIONS = 64
_MAX_PATHS = 200
_MAX_NAME = 500


class ProgramHooks:
    """Serves one start of a program. Its `ProgramRun` owns it."""

    def __init__(self, brief: str, readable_memory: "Callable[[], MemoryScope | None]") -> None:
        self._brief = brief
        self._readable_memory = readable_memory
        self._contexts: dict[str, HookContext] = {}
        """By the program's own id for each of its sessions, with the latest last."""
        self._turn = trio.Lock()

    async def answer(self, request: SandboxToolRequest) -> Result:
        """Return the text for the program's model, which is usually empty."""
        event = frames.convert(request.input, HookEvent, "the hook's event")
        session = event.session[:_MAX_NAME]
        async with self._turn:
            context = self._contexts.pop(session, None)
            if not context or request.hook == "start":
                context = HookContext(self._brief)  # The brief is in the system prompt.
            self._contexts[session] = context
            if len(self._contexts) > _MAX_SESSIONS:
                del self._contexts[next(iter(self._contexts))]
            if request.hook == "start" or not (scope := self._readable_memory()):
                return Result("")
            if request.hook == "prompt":
                return Result(await trio.to_thread.run_sync(context.recall, scope, event.prompt))
            paths = [path[-_MAX_NAME:] for path in event.paths[:_MAX_PATHS]]
            return Result(await trio.to_thread.run_sync(context.before_edit, scope, paths))
