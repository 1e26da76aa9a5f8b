"""The steps that a conversation and its loop ask for, and what they are for a bare model.

A chat with a bare model goes through the same conversation and loop as an agent's run, with steps
that are empty. So neither of them has to ask which kind of session it serves.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Done, Event
from cortexfs.abi.requests import Send
from cortexfs.agents.engine.session_memory import Exchanges
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.agents.prompt.context import Context, Prefix
from cortexfs.agents.runs.run import CurrentRun, Run
from cortexfs.sandbox.spec import SessionEnvironment
from cortexfs.tools.protocol import Result


class ChatSteps:
    """The steps for a chat with a bare model. The conversation owns it, and shares its life."""

    sandbox: SessionSandbox | None = None

    def __init__(self) -> None:
        self.current = CurrentRun()

    def granting(self, send: Send) -> AbstractContextManager[None]:
        """Return a context in which the agent also has the rights of `send`."""
        return nullcontext()

    async def enter_workspace(
        self, send: Send, task: str, report: Callable[[str], None]
    ) -> tuple[SessionEnvironment, str]:
        """Return the session's environment and directory after `send`, and start to use them.

        `task` describes a new private copy. `report` gets the progress, if making that takes long.
        """
        return SessionEnvironment(), ""

    async def build_prefix(self, task: str, window: Callable[[], int]) -> Prefix:
        """Return the system prompt and the declared tools."""
        return Prefix({})

    def skills_for(self, task: str, window: int) -> dict[str, str]:
        """Return the skills that the task triggers, by name."""
        return {}

    def changed_rights(self) -> list[str]:
        """Return a notice, if the rights are not those that the model was last told of."""
        return []

    def only_reads(self, name: str) -> bool:
        """Whether a call of this tool may run beside others."""
        return False

    def expect_calls(self) -> None:
        """Get ready for tool calls in the background, until the model's first reply comes."""

    async def expect_command(self) -> None:
        """Get ready in the background for a command that needs no files of its own."""

    def show_progress(self) -> None:
        """Show what getting ready has reported so far, now that the run's start has been shown."""

    def deliver_messages(self, add: Callable[[str], None]) -> None:
        """Pass the text of each unread message to `add`."""

    async def recall(self, context: Context, message: str, window: int) -> str:
        """Return what memory has on a message, and the context lacks."""
        return ""

    def before_compaction(self, context: Context, send: Send) -> None:
        """Save the session's open state in memory."""

    def capture(self, context: Context, run: Run, exchanges: Exchanges, is_ok: bool) -> None:
        """Keep in memory what was said in a run."""

    async def call_tool(
        self, name: str, given: dict[str, Any] | str, call_id: str = ""
    ) -> tuple[str, Result]:
        """Run a model's call. Returns the tool's real name, and the result."""
        raise CtxError("EPROTO", f"the model called {name}, though it has no tools")

    async def begin_work(self) -> None:
        """Say what the user must know of the project's settings, and set a new session up."""

    def standing_check(self) -> str:
        """Return the check for a run that names none."""
        return ""

    async def run_check(self, command: str, seconds: float) -> Result:
        raise invalid("a model has no sandbox to run a check in", "send this to an agent")

    async def finish_run(self, done: Done) -> list[Event]:
        """Add the run's files and refusals to `done`, and return the notices that precede it."""
        return []

    def log(self, text: str) -> None:
        """Add a line to the agent's log."""
