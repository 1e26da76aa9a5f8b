"""Record a program's conversation as its model calls pass the front: prompts, calls and answers."""

import re
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from cachetools import LRUCache

from cortexfs.abi.events import Said, ToolCall, ToolResult
from cortexfs.abi.limits import KIB
from cortexfs.abi.messages import Message, Request
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.agents.runs.run import Emit
from cortexfs.memory.hook_context import HELD_BACK
from cortexfs.models.protocol import Reply

# What coding agents and our hooks add to the user's own words.
_ADDED = lazy_pattern(
    r"<(system-reminder|environment_context|recalled-memory|turn_aborted|skill)>.*?(</\1>|\Z)"
    r"|\[Request interrupted by user[a-z ]*\]|\ABase directory for this skill:.*",
    re.DOTALL,
)
# How they ask for a summary, in a request that is otherwise the conversation's own.
_OWN_REQUESTS = (
    "CRITICAL: Respond with TEXT ONLY",
    "The user stepped away and is coming back.",
    "You are performing a CONTEXT CHECKPOINT COMPACTION.",
)
# A run keeps its events in memory, so each is bounded.
_MAX_RESULT, _MAX_PROMPT, _MAX_EARLIER = 4 * KIB, 32 * KIB, 200
_MAX_OPEN_CALLS = 1024


class Exchange(NamedTuple):
    """What the user asked a program, and the answer that its model ended on."""

    asked: str
    answer: str


def _new_prompt(request: Request) -> str:
    """Return what the user has said since the model's last reply."""
    latest = takewhile(lambda message: message.role != "assistant", reversed(request.messages))
    said = (_ADDED.sub("", m.content).strip() for m in latest if m.role == "user")
    return next(filter(None, said), "")


def _is_codex_subagent(request: Request) -> bool:
    """Codex's subagents have its own instructions and tools."""
    metadata = request.native.body.get("client_metadata") if request.native else None
    return isinstance(metadata, dict) and "x-openai-subagent" in metadata


class ProgramJournal:
    """Emits every tool call and result, and the words of the main conversation.

    Titles, summaries and subagents are told from that by their instructions and their fewer tools.
    The run's `ProgramModels` owns it.
    """

    def __init__(self, emit: Emit) -> None:
        self.exchanges: list[Exchange] = []
        """The last one is whole, and of the others only the start is kept."""
        self._emit = emit
        self._say: Callable[[Message], None] = lambda message: None
        self._needs_tools = False
        self._open_calls: LRUCache[str, str] = LRUCache(_MAX_OPEN_CALLS)
        self._main_calls: set[str] = set()
        self._main_system: str | None = None
        self._main_tools = 0
        self._asked, self._unanswered = "", ""

    def follow(self, say: Callable[[Message], None], *, has_tools: bool) -> None:
        """Have each prompt and answer given to `say`."""
        self._say, self._needs_tools = say, has_tools

    def _is_main(self, request: Request) -> bool:
        tools, system = len(request.tools), request.system[:200]
        if (not tools and (self._needs_tools or self._main_tools)) or _is_codex_subagent(request):
            return False
        if self._main_calls and tools < self._main_tools:
            return False
        # The instructions change with the model or the mode, while no call is open.
        has_moved = tools >= max(self._main_tools, 1) and not self._main_calls
        if self._main_system not in (None, system) and not has_moved:
            return False
        self._main_system, self._main_tools = system, tools
        return True

    def note_request(self, request: Request) -> bool:
        """Record what is new in a request. Returns whether it is of the main conversation."""
        for message in request.messages:
            self._main_calls.discard(message.tool_call_id)
            if name := self._open_calls.pop(message.tool_call_id, ""):
                text = message.content[:_MAX_RESULT]
                # An edit that a lesson held back is no failure to draw another lesson from.
                is_error = message.is_error and HELD_BACK not in message.content
                self._emit(ToolResult(message.tool_call_id, name, text, is_error))
        prompt = _new_prompt(request)[:_MAX_PROMPT]
        if any(start in prompt for start in _OWN_REQUESTS) or not self._is_main(request):
            return False
        # A request that has failed comes again, and may have the next prompt joined to its own.
        if prompt and prompt != self._unanswered:
            self._asked = prompt.removeprefix(f"{self._unanswered}\n").strip()
            self._unanswered = prompt
            self._say(Message("user", self._asked))
        return True

    def note_reply(self, reply: Reply, *, is_main: bool) -> None:
        message = reply.message
        if is_main:
            self._unanswered, self._main_calls = "", {call.id for call in message.tool_calls}
            if not message.tool_calls:
                self._note_answer(message.content)
            elif message.content.strip():  # In the history, it would count as an answer.
                self._emit(Said("assistant", message.content))
        for call in reply.provider_calls:
            result = ToolResult(call.id, call.name, "(run by the provider)", False)
            self._emit(ToolCall(call.id, call.name, call.arguments), result)
        for call in message.tool_calls:
            self._open_calls[call.id] = call.name
            self._emit(ToolCall(call.id, call.name, call.arguments))

    def note_reported(self, message: Message) -> None:
        """Record a prompt or an answer from the hooks of a program whose calls we do not see."""
        if message.role == "assistant":
            self._note_answer(message.content)
        elif prompt := _ADDED.sub("", message.content[:_MAX_PROMPT]).strip():
            self._asked = prompt
            self._say(Message("user", prompt))

    def _note_answer(self, text: str) -> None:
        if self.exchanges:
            self.exchanges[-1] = Exchange(*(part[:_MAX_EARLIER] for part in self.exchanges[-1]))
        self.exchanges.append(Exchange(self._asked, text))
        self._say(Message("assistant", text))
