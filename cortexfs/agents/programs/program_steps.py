"""Tell from a program's model calls when it can have changed files, and when only the user can."""

import time
from collections.abc import Awaitable, Callable

from cortexfs.abi.messages import Message, Request
from cortexfs.checkpoints.call_kinds import StepKind

# Until then, a command is taken to have run while the user waited for it.
SHORT_SECONDS = 10


class ProgramSteps:
    """Ends a step of the run's checkpoint whenever a program enters or leaves its tool calls."""

    def __init__(self, end_step: Callable[[StepKind], Awaitable[None]]) -> None:
        self._end_step = end_step
        self.begin(writes_in_tools=False)

    def begin(self, *, writes_in_tools: bool) -> None:
        """Note a program's start. `writes_in_tools` says that it edits only in tool calls."""
        self._writes_in_tools = writes_in_tools
        self._began = time.monotonic()
        self._has_called_model = False
        self._unanswered: set[str] = set()

    async def end_step(self) -> None:
        kind: StepKind = "unseen"
        if self._unanswered:
            kind = "call"
        elif self._writes_in_tools and self._has_called_model:
            kind = "idle"
        elif time.monotonic() - self._began < SHORT_SECONDS:
            kind = "call"
        await self._end_step(kind)

    async def before_call(self, request: Request) -> None:
        self._has_called_model = True
        await self.end_step()
        self._unanswered -= {message.tool_call_id for message in request.messages}

    async def before_reply(self, reply: Message) -> None:
        """Call this before the program can see a reply's tool calls."""
        if reply.tool_calls:
            await self.end_step()
            self._unanswered |= {call.id for call in reply.tool_calls}
