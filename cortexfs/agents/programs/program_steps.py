"""Tell from a program's model calls when it can have changed files, and when only the user can."""

import re
import time
from collections.abc import Awaitable, Callable, Sequence

from cortexfs.abi.messages import Message, Request
from cortexfs.checkpoints.call_kinds import StepKind
from cortexfs.models.protocol import NativeEvent, Progress

# Until then, a command is taken to have run while the user waited for it.
SHORT_SECONDS = 10
# How a tool call starts in the providers' own streams.
_TOOL_CALL = re.compile(r'"type":\s*"(?:tool_use|\w+_call)"|"tool_calls":\s*\[\s*\{')
_ADDED_BY_PROGRAM = re.compile(r"<([\w-]+)>.*?(?:</\1>|\Z)", re.DOTALL)


def _was_interrupted(request: Request, calls: set[str]) -> bool:
    """Whether the user has typed something after these calls, instead of letting them finish."""
    is_after = False
    for message in request.messages:
        is_after = is_after or message.tool_call_id in calls
        if (
            is_after
            and message.role == "user"
            and _ADDED_BY_PROGRAM.sub("", message.content).strip()
        ):
            return True
    return False


class ProgramSteps:
    """Ends a step of the run's checkpoint whenever a program enters or leaves its tool calls."""

    def __init__(self, end_step: Callable[[StepKind], Awaitable[None]]) -> None:
        self._end_step = end_step
        self.begin(writes_in_tools=False)

    def begin(self, *, writes_in_tools: bool) -> None:
        """Note a program's start. `writes_in_tools` says that it edits only in tool calls."""
        self._writes_in_tools = writes_in_tools
        self._began = time.monotonic()
        self._step_began = self._began
        self._has_called_model = False
        self._unanswered: set[str] = set()
        # The requests whose replies have begun a tool call, and have not ended.
        self._streaming: set[int] = set()

    def _kind(self, was_interrupted: bool) -> StepKind:
        now = time.monotonic()
        if self._unanswered or self._streaming:
            # It has stopped the call at some time, and has waited at its prompt since.
            is_long = now - self._step_began >= SHORT_SECONDS
            return "unseen" if was_interrupted and is_long else "call"
        if self._writes_in_tools and self._has_called_model:
            return "idle"
        return "call" if now - self._began < SHORT_SECONDS else "unseen"

    async def end_step(self, *, was_interrupted: bool = False) -> None:
        await self._end_step(self._kind(was_interrupted))
        self._step_began = time.monotonic()

    async def before_call(self, request: Request) -> None:
        self._has_called_model = True
        await self.end_step(was_interrupted=_was_interrupted(request, self._unanswered))
        answered = self._unanswered & {message.tool_call_id for message in request.messages}
        self._unanswered -= answered
        if answered and not self._unanswered:
            self._streaming.clear()  # A stream that broke off has left its mark.

    async def before_events(self, request: Request, events: Sequence[Progress]) -> None:
        """A coding agent may start a tool while the rest of the reply is still on its way."""
        native = (event.data for event in events if isinstance(event, NativeEvent))
        if id(request) not in self._streaming and any(map(_TOOL_CALL.search, native)):
            await self.end_step()
            self._streaming.add(id(request))

    async def before_reply(self, request: Request, reply: Message) -> None:
        """Call this before the program can see a reply's tool calls."""
        if reply.tool_calls:
            await self.end_step()
            self._unanswered |= {call.id for call in reply.tool_calls}
        self._streaming.discard(id(request))
