"""The one interface for what a run does.

The conversation begins and ends every run alike, and leaves what is between to its `Work`:

    loop        our own loop                        engine/loop.py
    compaction  a summary of the history            engine/loop.py
    program     an agent's `program`, on a task     programs/program_work.py
    command     a command of `ctx run`              programs/command_work.py
    external    the tool calls of an MCP client     server/external_calls.py
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable

import msgspec

from cortexfs.abi.events import RunKind, Said
from cortexfs.abi.messages import Message
from cortexfs.abi.requests import Send
from cortexfs.agents.engine import session_memory
from cortexfs.agents.engine.chat_steps import ChatSteps
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.prompt import compaction
from cortexfs.agents.prompt.context import Context
from cortexfs.agents.runs.run import ActiveRun, Run
from cortexfs.client.model_catalog import ModelObject

# No single result may take more than this share of the model's window.
_RESULT_SHARE = 0.25


def max_result(window: int) -> int:
    return int(window * _RESULT_SHARE)


def fit_result(text: str, window: int) -> str:
    note = "cut to fit the model's window; ask for less at a time"
    return compaction.clip(text, max_result(window), note)


class RunParts(msgspec.Struct, frozen=True):
    """What a conversation hands to the work of one run."""

    active: ActiveRun
    context: Context
    target: ChatTarget
    steps: ChatSteps
    model: Callable[[], ModelObject]
    """It is asked at each step, since an alias or the policy may change during a run."""
    reload: Callable[[int], Awaitable[None]]
    """Rebuilds the prefix for a window."""
    changed: Callable[[], None]
    """Reports that the run uses another model or tool."""

    def add(self, message: Message) -> None:
        """Append a message of this run to the history."""
        message.run = self.active.run.id
        self.context.add(message)

    def say(self, message: Message) -> None:
        """Append a message, and show it."""
        self.add(message)
        self.active.emit(Said(message.role, message.content))


class Work(ABC):
    """What one run does. Whoever submits the run makes it. The defaults suit a user's message."""

    kind: RunKind
    program = ""
    """The name of the coding agent that does it, if one does."""
    is_interactive = False
    """Whether it is a program at the user's terminal, whose one run has many tasks."""
    has_fresh_session = False
    """Whether the session's name was made up for this run, and has not been told to anyone."""

    @abstractmethod
    async def perform(self, parts: RunParts) -> None:
        """Do the work. A failure is raised."""

    async def get_ready(self, steps: ChatSteps) -> None:  # noqa: B027
        """Begin whatever is slow and changes nothing. The run may yet be refused."""

    def task(self, send: Send) -> str:
        """Return the user's words as far as they are known at the start, or else ""."""
        return send.input

    def brief_for(self, send: Send, *, is_stale: bool) -> str | None:
        """Return the task for which to build the session's prefix anew, or None to keep it."""
        return send.input if is_stale else None

    def takes_early_notices(self, send: Send) -> bool:
        """Whether the caller takes notices before `start`. A program may expect that first."""
        return send.ask_network

    def exchanges(self, context: Context, run: Run) -> session_memory.Exchanges:
        """Return what memory should keep of the run."""
        return session_memory.exchanges(context, run.id, run.send.input)
