"""A command of `ctx run`. The input of its run is the command line."""

import os
from functools import partial

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Notice
from cortexfs.abi.messages import Message
from cortexfs.abi.requests import Send
from cortexfs.abi.text import one_line
from cortexfs.agents.engine.chat_steps import ChatSteps
from cortexfs.agents.engine.checking import run_check
from cortexfs.agents.engine.session_memory import Exchanges
from cortexfs.agents.engine.work import RunParts, Work
from cortexfs.agents.programs.known_programs import known_program
from cortexfs.agents.programs.program_run import Attendant, ProgramRun, how_it_ended
from cortexfs.agents.prompt.context import Context
from cortexfs.agents.runs.run import Run
from cortexfs.memory.masking import mask
from cortexfs.terminal.command_spec import CommandSpec


def _likely_task(arguments: list[bytes]) -> str:
    """Return the argument that is most like a message for a coding agent, or "" if none is."""
    sentences = (word for word in map(os.fsdecode, arguments) if " " in word)
    return max((text for text in sentences if text[0] not in "-{"), key=len, default="")


class CommandWork(Work):
    """The command runs once, on its caller's streams. So a check that fails ends the run."""

    kind = "command"

    def __init__(self, spec: CommandSpec, attend: Attendant, *, has_own_login: bool) -> None:
        self.is_interactive = spec["streams"][:2] == ["terminal", "terminal"]
        self._spec = spec
        self._attend = attend
        self._has_own_login = has_own_login
        self._is_agent = known_program(spec["words"][0]) is not None
        self.program = os.path.basename(os.fsdecode(spec["words"][0])) if self._is_agent else ""
        self._argument = mask(_likely_task(spec["words"][1:]))
        self._has_prompt = False

    async def get_ready(self, steps: ChatSteps) -> None:
        if not self._is_agent:
            await steps.expect_command()

    def task(self, send: Send) -> str:
        return "" if self._is_agent else send.input

    def brief_for(self, send: Send, *, is_stale: bool) -> str | None:
        # A coding agent starts afresh each time, and another command gets no prompt.
        return (self._argument or " ") if self._is_agent else None

    def takes_early_notices(self, send: Send) -> bool:
        return True

    def exchanges(self, context: Context, run: Run) -> Exchanges:
        return [
            ([self._argument if text == run.send.input else text for text in said], answer)
            for said, answer in super().exchanges(context, run)
            if answer
        ]

    def _note_task(self, parts: RunParts, text: str) -> None:
        if parts.context.session.settings().copy:
            parts.context.session.note_task(text)

    def _keep(self, parts: RunParts, message: Message) -> None:
        """Store what passes the front. From that, memory learns what was said and concluded."""
        if message.role == "user" and not self._has_prompt:
            self._has_prompt, text = True, mask(message.content)
            self._note_task(parts, text)
            if text.strip('"') in parts.active.run.send.input:  # opencode adds the quotes.
                return
        parts.say(message)

    async def perform(self, parts: RunParts) -> None:
        parts.steps.show_progress()
        program = ProgramRun(parts, has_own_prompt=True)
        if known := known_program(self._spec["words"][0]):
            program.models.journal.follow(partial(self._keep, parts), has_tools=known.has_tools)
        try:
            report, _ = await program.execute(
                self._spec, self._attend, has_front=not self._has_own_login
            )
        finally:
            self._note_task(parts, self._argument)
            if refusal := program.models.refusal:
                parts.active.emit(Notice(f"{refusal.cause}; {refusal.remedy}", is_warning=True))
        if report.status or report.signal:
            raise CtxError("EIO", f"the command {how_it_ended(report)}")
        # The agent's standing check is for its tasks, and not for every command.
        if command := parts.active.run.send.check:
            result = await run_check(parts, command)
            if result.error:
                output = one_line(result.content[-400:], 400)
                raise CtxError("EIO", f"the check `{one_line(command, 200)}` failed: {output}")
