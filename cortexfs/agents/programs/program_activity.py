"""Tell whether an interactive coding agent is working, asks, or waits at its prompt.

Its model calls say most of that. They do not show that the user has interrupted a tool call, and a
program that signs in by itself makes none through us. But each of these programs animates its
screen while it works, so one that has been quiet for a while is waiting.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from cortexfs.abi.events import ApprovalRequest
from cortexfs.abi.messages import Call, Message, Request
from cortexfs.abi.text import one_line
from cortexfs.abi.transcript import ON_SCREEN, QUESTION
from cortexfs.agents.runs.run import Run

_QUIET_SECONDS = 5
# The programs' own tools for a question to the user.
_QUESTION_TOOLS = ("AskUserQuestion", "request_user_input", "question")


def _question_in(call: Call) -> str:
    asked = call.arguments.get("questions") if isinstance(call.arguments, dict) else None
    # Codex may have its tool in a namespace.
    name = call.name if call.name.startswith("mcp__") else call.name.rpartition("__")[2]
    if name not in _QUESTION_TOOLS or not isinstance(asked, list):
        return ""
    return "\n".join(str(item.get("question", "")) for item in asked if isinstance(item, dict))


class ProgramActivity:
    """Keeps a run's `is_idle`, `last_words` and `question_on_screen` up to date."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._has_tools = True
        self._has_front = True
        self._calls = 0
        self._unanswered: set[str] = set()
        self._last_output = -math.inf
        self._woken = trio.Event()

    async def watch(self, *, has_tools: bool, has_front: bool) -> None:
        """Follow an interactive program, until cancelled."""
        self._run.takes_keys, self._has_tools, self._has_front = True, has_tools, has_front
        self._run.on_output = self._note_output
        self._run.changed()
        self._last_output = trio.current_time()
        while True:
            quiet_from = self._last_output + _QUIET_SECONDS
            if self._run.is_idle or self._calls:
                await self._woken.wait()
                self._woken = trio.Event()
            elif trio.current_time() < quiet_from:
                await trio.sleep_until(quiet_from)
            else:
                self._set_idle(True)

    def _set_idle(self, is_idle: bool) -> None:
        if self._run.takes_keys and is_idle != self._run.is_idle:
            self._run.is_idle = is_idle
            self._run.changed()
            # A program that has only just started has nothing to show.
            if is_idle and self._run.last_words and not self._run.question_on_screen:
                self._run.notify("idle", self._run.last_words)
        self._woken.set()

    def _note_output(self) -> None:
        self._last_output = trio.current_time()
        # With a front, output alone is no sign of work: the user may be typing.
        if not self._has_front and self._run.is_idle:
            self._set_idle(False)

    def _is_work(self, request: Request) -> bool:
        """A call without tools makes a title or a summary, and may come at any time."""
        return bool(request.tools) or not self._has_tools

    @contextmanager
    def calling(self, request: Request) -> Iterator[None]:
        if not self._is_work(request):
            yield
            return
        self._unanswered -= {message.tool_call_id for message in request.messages}
        if self._run.is_idle:
            self._unanswered.clear()  # The user has interrupted those, or cleared the history.
        question = self._run.question_on_screen
        if question and question.id not in self._unanswered:
            self._run.question_on_screen = None
            self._run.changed()
        self._calls += 1
        self._set_idle(False)
        try:
            yield
        finally:
            self._calls -= 1
            self._last_output = trio.current_time()
            self._woken.set()

    def note_reply(self, request: Request, reply: Message) -> None:
        """Call this within `calling`."""
        if not self._is_work(request):
            return
        self._unanswered |= {call.id for call in reply.tool_calls}
        if reply.content and not reply.tool_calls:
            self._run.last_words = one_line(reply.content)
        self._run.changed()
        for call in reply.tool_calls:
            if self._run.takes_keys and (text := _question_in(call)):
                arguments = {"question": text, ON_SCREEN: True}
                question = ApprovalRequest(call.id, QUESTION, arguments, run=self._run.id)
                self._run.question_on_screen = question
                self._run.notify("asks", text)
        # A subagent's last reply comes while the call that started it is unanswered.
        if not self._unanswered and self._calls == 1:
            self._set_idle(True)
