"""Running a program in the sandbox, for a run that it does in place of our own loop.

The program gets a new sandbox with an HTTP front, and whatever it leaves running ends with it.
"""

import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING

import trio

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.events import Notice
from cortexfs.abi.limits import KIB
from cortexfs.abi.text import one_line
from cortexfs.agents.engine.steps import AgentSteps
from cortexfs.agents.engine.work import RunParts
from cortexfs.agents.execution.command_sandbox import (
    CommandProcess,
    CommandReport,
    CommandSandbox,
)
from cortexfs.agents.execution.wrappers import WritingCall
from cortexfs.agents.programs import own_login
from cortexfs.agents.programs.known_programs import KnownProgram, known_program
from cortexfs.agents.programs.masked_command import masked_command
from cortexfs.agents.programs.program_launch import (
    Launch,
)
from cortexfs.agents.programs.program_models import ProgramModels
from cortexfs.agents.programs.program_steps import ProgramSteps
from cortexfs.agents.sessions import refused_hosts
from cortexfs.models.protocol import NO_ORIGIN, CallOrigin
from cortexfs.network import tunnel
from cortexfs.terminal.command_spec import CommandSpec
from cortexfs.terminal.sequences import SequenceStripper
from cortexfs.tools.protocol import Printed

if TYPE_CHECKING:
    from cortexfs.agents.programs.agent_starter import AgentStarter
    from cortexfs.agents.programs.reported_usage import ReportedUsage
    from cortexfs.http_api.server import RequestAnswerer

_KEPT_OUTPUT = 16 * KIB

# Takes a piece of a command's output, for those who watch it.
OutputSink = Callable[[str], None]
# Connects a command's streams, and returns once it has ended.
Attendant = Callable[[CommandProcess, OutputSink], Awaitable[CommandReport]]


def how_it_ended(report: CommandReport) -> str:
    if report.signal:
        return f"was killed by signal {report.signal} ({signal.strsignal(report.signal)})"
    return f"exited with status {report.status}"


class ProgramRun:
    """Runs the programs of one run. It lives for that run, as a `Loop` does."""

    def __init__(self, parts: RunParts, *, has_own_prompt: bool) -> None:
        """`has_own_prompt` is set where the user talks to the program, and we give it no task."""
        target, steps, active = parts.target, parts.steps, parts.active
        assert target.agent and isinstance(steps, AgentSteps)
        self._parts, self._active, self._agent = parts, active, target.agent
        self._steps, self._sandbox = steps, steps.sandbox
        self._has_own_prompt = has_own_prompt
        session = parts.context.session
        origin = CallOrigin(session.name, active.run.id, session.get("workspace"))
        origin = origin if session.is_stored else NO_ORIGIN
        self._program_steps = ProgramSteps(steps.changes.end_step)
        self.models = ProgramModels(target, active, origin, parts.model, self._program_steps)
        self._starter: AgentStarter | None = None
        self._reports: ReportedUsage | None = None
        steps.claim_project()
        self._token = f"ctx-{os.urandom(16).hex()}"

    def starter(self, program: KnownProgram) -> "AgentStarter":
        if not self._starter:
            from cortexfs.agents.programs.agent_starter import AgentStarter

            self._starter = AgentStarter(
                program, self._parts, self.models, has_own_prompt=self._has_own_prompt
            )
        return self._starter

    @cached_property
    def _answer_request(self) -> "RequestAnswerer":
        from cortexfs.http_api.routes import Routes  # Most commands call no model.

        return Routes(self.models).answer

    async def _serve_front(self, client: tunnel.Socket) -> None:
        from cortexfs.http_api.server import serve_connection

        answer = self._reports.answer if self._reports else self._answer_request
        await serve_connection(self._token, answer, client)

    def _complete(self, spec: CommandSpec, url: str, has_front: bool) -> CommandSpec:
        """Add the variables that lead to the front at `url`, and what a known program needs."""
        name, *arguments = spec["words"]
        launch = Launch(list(map(os.fsdecode, arguments)))
        variables = dict(spec["variables"])
        if has_front:
            variables |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": self._token}
            variables |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": self._token}
        if program := known_program(name):
            starter = self.starter(program)
            launch = starter.launch(launch.arguments, url, self._token, has_front=has_front)
            variables |= launch.variables
        return {
            **spec,
            "words": [name, *map(os.fsencode, launch.flags + launch.arguments)],
            "cwd": self._sandbox.cwd,
            "variables": variables,
            "files": launch.files,
            "json_defaults": launch.json_defaults,
            "last_step": launch.last_step,
        }

    async def _prepare_login(self, program: KnownProgram) -> None:
        """Ask once for all of the vendor's hosts, and get ready for the program's reports."""
        from cortexfs.agents.programs.reported_usage import ReportedUsage

        self._reports = ReportedUsage(self._active, program.vendors)
        if self.starter(program).has_started:
            return
        if not self._has_own_prompt:
            session = self._parts.context.session
            rights = own_login.missing_hosts(self._agent, program)
            await refused_hosts.ask_for_all(self._agent, session, self._active.ask, rights)
        text = f"{program.name} uses its own login, so the figures are its own report"
        if not program.vendors:
            text = (
                f"{program.name} uses its own login, so its calls are neither counted nor limited"
            )
        else:
            text += ", and the cost is what an API key would have paid"
        self._active.emit(Notice(text, is_warning=self._has_own_prompt))

    def _warn_of_approval(self, program: KnownProgram | None, spec: CommandSpec) -> None:
        from cortexfs.agents.programs import command_approval

        text = command_approval.warning(self._agent, program, spec)
        if text and not self._active.run.send.ancestors:
            self.models.tell(Notice(text, is_warning=True))

    async def _end_at_limit(self, reports: "ReportedUsage", scope: trio.CancelScope) -> None:
        await reports.is_over_limit.wait()
        scope.cancel()

    async def _attend(
        self, sandbox: CommandSandbox, spec: CommandSpec, attend: Attendant, has_front: bool
    ) -> tuple[CommandReport, str]:
        stripper = SequenceStripper()

        def show(text: str) -> None:
            process.output = (process.output + stripper.feed(text))[-_KEPT_OUTPUT:]
            # Output from pipes has bare newlines.
            is_piped = spec["streams"][1:] != ["terminal"] * 2
            self._sandbox.scrollback.printed(Printed(text, "worker" if is_piped else "shell"))

        async with trio.open_nursery() as nursery:
            program = known_program(spec["words"][0])
            if program and spec["streams"][:2] == ["terminal", "terminal"]:
                watch = self.models.activity.watch
                nursery.start_soon(partial(watch, has_tools=program.has_tools, has_front=has_front))
            url = ""
            if self._reports:
                nursery.start_soon(self._end_at_limit, self._reports, nursery.cancel_scope)
            if has_front or self._reports:
                inner = await sandbox.sockets.new(trio.socket.AF_INET)
                listener = await tunnel.listen(inner, ("127.0.0.1", 0))
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                nursery.start_soon(tunnel.serve, listener, self._serve_front)
            async with sandbox.command(self._complete(spec, url, has_front)) as process:
                report = await attend(process, show)
            nursery.cancel_scope.cancel()
        if self._reports and self._reports.limit_error:
            raise self._reports.limit_error
        self._active.run.exit_status = 128 + report.signal if report.signal else report.status
        return report, process.output

    async def execute(
        self, spec: CommandSpec, attend: Attendant, *, has_front: bool = True
    ) -> tuple[CommandReport, str]:
        """Run a command to its end. Returns how it ended, and the last of its output."""
        name = os.fsdecode(spec["words"][0])
        program, scrollback = known_program(spec["words"][0]), self._sandbox.scrollback
        if program and program.name in self._agent.read(AgentFile.login):
            has_front = has_front and bool(self._active.run.send.model)
        if program and not has_front:
            await self._prepare_login(program)
        starter = self.starter(program) if program else None
        if program or not self._has_own_prompt:
            self._warn_of_approval(program, spec)
        self._active.run.tool = one_line(os.path.basename(name), 40)
        self._agent.log(f"run: {one_line(masked_command(spec['words']), 300)}")
        try:
            if self._sandbox.is_launched_for_command:  # It is still booting.
                await self._steps.changes.take_first()
            with (
                scrollback.call("run", self._active.run.send.input, "model"),
                starter.ignoring_start_hosts() if starter else nullcontext(),
            ):
                async with (
                    self._sandbox.for_command(starter.add_files if starter else None) as sandbox,
                    self._steps.changes.changing(WritingCall()),
                ):
                    self._program_steps.begin(writes_in_tools=bool(program and program.has_tools))
                    await sandbox.set_idle(bool(has_front and program and program.has_tools))
                    try:
                        return await self._attend(sandbox, spec, attend, has_front)
                    finally:
                        # Nothing may write once the checkpoint is taken.
                        with trio.CancelScope(shield=True):
                            await sandbox.stop("" if sandbox.stopping else "the command ended")
                            await self._program_steps.end_step(was_interrupted=True)
        finally:
            self._active.run.tool, self._steps.answer_hook = "", None
            for note in self._sandbox.notes.take():
                scrollback.note(note)
                self._active.emit(Notice(note, is_warning=True))
