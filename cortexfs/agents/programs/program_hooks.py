"""Answer the hooks of a coding agent in the sandbox, with recall, lessons and approvals.

Anything in the sandbox can send these requests. They read only the memory that the agent's policy
allows at that moment, so they give no more than `memory.search` does.
"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from cortexfs.abi import frames
from cortexfs.abi.messages import Message
from cortexfs.agents.programs.program_conversation import ProgramConversation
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

    def __init__(
        self,
        brief: str,
        readable_memory: "Callable[[], MemoryScope | None]",
        conversation: ProgramConversation,
        *,
        asides: list[str],
        recalls: bool,
        decide: Callable[[str], Awaitable[Result]],
        record: Callable[[Message], None] | None,
    ) -> None:
        """`asides` go with the first message. `recalls` is off if the task came with recall.

        `decide` judges a shell command. `record` takes the conversation, if no front sees that.
        """
        self._decide, self._record, self._main_session = decide, record, ""
        self._brief, self._asides, self._recalls = brief, asides, recalls
        self._readable_memory = readable_memory
        self._conversation = conversation
        self._contexts: dict[str, HookContext] = {}
        """By the program's own id for each of its sessions, with the latest last."""
        self._turn = trio.Lock()

    async def answer(self, request: SandboxToolRequest) -> Result:
        """Return the text for the program's model, which is usually empty."""
        event = frames.convert(request.input, HookEvent, "the hook's event")
        if request.hook == "command":
            return await self._decide(event.command)
        if request.hook == "answer":
            if self._record and event.session == self._main_session:
                self._record(Message("assistant", event.answer))
            return Result("")
        if request.hook != "prompt":
            return Result(await self._from_memory(request.hook, event))
        self._conversation.note_message(event.session)
        if self._record and "/" not in event.session:  # A subagent's has a slash.
            self._main_session = event.session[:_MAX_NAME]
            self._record(Message("user", event.prompt))
        parts = [f"<system-reminder>{text}</system-reminder>" for text in self._asides]
        self._asides = []
        if self._recalls:
            parts.append(await self._from_memory(request.hook, event))
        return Result("\n".join(filter(None, parts)))

    async def _from_memory(self, hook: str, event: HookEvent) -> str:
        session = event.session[:_MAX_NAME]
        async with self._turn:
            context = self._contexts.pop(session, None)
            if not context or hook == "start":
                context = HookContext(self._brief)  # The brief is in the system prompt.
            self._contexts[session] = context
            if len(self._contexts) > _MAX_SESSIONS:
                del self._contexts[next(iter(self._contexts))]
            if hook == "start" or not (scope := self._readable_memory()):
                return ""
            if hook == "prompt":
                return await trio.to_thread.run_sync(context.recall, scope, event.prompt)
            paths = [path[-_MAX_NAME:] for path in event.paths[:_MAX_PATHS]]
            return await trio.to_thread.run_sync(context.before_edit, scope, paths)
