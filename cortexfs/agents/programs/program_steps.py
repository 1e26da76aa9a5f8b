"""Tell from a program's model calls when it can have changed files, and when only the user can."""

import itertools
import re
import time
from collections.abc import Awaitable, Callable, Sequence

from cortexfs.abi.messages import Message, Request
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.checkpoints.call_kinds import StepKind
from cortexfs.models.protocol import NativeEvent, Progress

# Until then, a command is taken to have run while the user waited for it.
SHORT_SECONDS = 10
# How a tool call starts in the providers' own streams.
_TOOL_CALL = lazy_pattern(r'"type":\s*"(?:tool_use|\w+_call)"|"tool_calls":\s*\[\s*\{')
_ADDED_BY_PROGRAM = lazy_pattern(r"<([\w-]+)>.*?(?:</\1>|\Z)", re.DOTALL)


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


def _ends_with_prompt(request: Request) -> bool:
    said = (message for message in reversed(request.messages) if message.role != "system")
    typed = itertools.takewhile(lambda message: message.role == "user", said)
    return any(_ADDED_BY_PROGRAM.sub("", message.content).strip() for message in typed)


class ProgramSteps:
    """Ends a step of the run's checkpoint whenever a program enters or leaves its tool calls.

    A program may never answer a call, as after an interrupt or a cleared conversation. Open calls
    are given up when the user's next prompt comes. A subagent's first request ends in a prompt too,
    while its parent's calls go on, but it offers fewer tools than theirs did.
    """

    def __init__(self, end_step: Callable[[StepKind, bool], Awaitable[None]]) -> None:
        """`end_step` gets the kind of the step that ends, and whether the next one is idle."""
        self._end_step = end_step
        self.begin(writes_in_tools=False)

    def begin(self, *, writes_in_tools: bool) -> None:
        """Note a program's start. `writes_in_tools` says that it edits only in tool calls."""
        self._writes_in_tools = writes_in_tools
        self._began = time.monotonic()
        self._step_began = self._began
        self._has_called_model = False
        # Each of these maps to the number of tools that its request has offered.
        self._unanswered: dict[str, int] = {}
        # The requests whose replies have begun a tool call, and have not ended.
        self._streaming: dict[int, int] = {}
        self._given_up: set[str] = set()

    @property
    def _is_idle(self) -> bool:
        is_in_call = self._unanswered or self._streaming
        return self._writes_in_tools and self._has_called_model and not is_in_call

    def _kind(self, was_interrupted: bool = False) -> StepKind:
        now = time.monotonic()
        if self._unanswered or self._streaming:
            # It has stopped the call at some time, and has waited at its prompt since.
            is_long = now - self._step_began >= SHORT_SECONDS
            return "unseen" if was_interrupted and is_long else "call"
        if self._is_idle:
            return "idle"
        return "call" if now - self._began < SHORT_SECONDS else "unseen"

    async def _end(self, kind: StepKind) -> None:
        await self._end_step(kind, self._is_idle)
        self._step_began = time.monotonic()

    async def end_step(self, *, was_interrupted: bool = False) -> None:
        await self._end(self._kind(was_interrupted))

    def _gives_up_calls(self, request: Request) -> bool:
        offered = [*self._unanswered.values(), *self._streaming.values()]
        return bool(offered) and len(request.tools) >= max(offered) and _ends_with_prompt(request)

    async def before_call(self, request: Request) -> None:
        self._has_called_model = True
        answers = {message.tool_call_id for message in request.messages}
        gives_up = self._gives_up_calls(request)
        kind = self._kind(gives_up or _was_interrupted(request, set(self._unanswered)))
        if self._given_up & answers:  # That call did go on, at some time in this step.
            self._given_up -= answers
            kind = "unseen" if kind == "idle" else kind
        answered = self._unanswered.keys() & answers
        for call in answered:
            del self._unanswered[call]
        if gives_up:
            self._given_up.update(self._unanswered)
            self._unanswered.clear()
        if (answered or gives_up) and not self._unanswered:
            self._streaming.clear()  # A stream that broke off has left its mark.
        await self._end(kind)

    async def before_events(self, request: Request, events: Sequence[Progress]) -> None:
        """A coding agent may start a tool while the rest of the reply is still on its way."""
        native = (event.data for event in events if isinstance(event, NativeEvent))
        if id(request) not in self._streaming and any(map(_TOOL_CALL.search, native)):
            kind = self._kind()
            self._streaming[id(request)] = len(request.tools)
            await self._end(kind)

    async def before_reply(self, request: Request, reply: Message) -> None:
        """Call this before the program can see a reply's tool calls."""
        kind = self._kind()
        self._unanswered |= {call.id: len(request.tools) for call in reply.tool_calls}
        was_streaming = self._streaming.pop(id(request), None) is not None
        if reply.tool_calls or was_streaming:
            await self._end(kind)
