"""Running a program in the sandbox, for a run that it does in place of our own loop.

The program gets a new sandbox with an HTTP front, and whatever it leaves running ends with it.
"""

import importlib
import itertools
import os
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from types import ModuleType
from typing import TYPE_CHECKING

import trio

from cortexfs.abi.controls import AgentFile, ToolFile
from cortexfs.abi.events import Notice
from cortexfs.abi.limits import KIB
from cortexfs.abi.text import one_line
from cortexfs.abi.transcript import QUESTION
from cortexfs.agents.engine.steps import AgentSteps
from cortexfs.agents.engine.work import RunParts
from cortexfs.agents.execution.command_sandbox import (
    CommandProcess,
    CommandReport,
    CommandSandbox,
    add_pasted_folder,
)
from cortexfs.agents.execution.wrappers import WritingCall
from cortexfs.agents.programs import own_login, program_conversation, program_front
from cortexfs.agents.programs.known_programs import KnownProgram, known_program
from cortexfs.agents.programs.masked_command import masked_command
from cortexfs.agents.programs.program_conversation import ProgramConversation
from cortexfs.agents.programs.program_hooks import ProgramHooks
from cortexfs.agents.programs.program_launch import (
    OWN_SERVER,
    Launch,
    LaunchContext,
)
from cortexfs.agents.programs.program_models import ProgramModels, small_model
from cortexfs.agents.programs.program_steps import ProgramSteps
from cortexfs.agents.prompt.facts import OWN_GIT, PRIVATE_COPY
from cortexfs.agents.sessions import refused_hosts
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import files
from cortexfs.models.protocol import NO_ORIGIN, CallOrigin
from cortexfs.network import tunnel
from cortexfs.sandbox import system_mounts
from cortexfs.sandbox.spec import SandboxSpec
from cortexfs.terminal.command_host import CommandSpec
from cortexfs.terminal.sequences import SequenceStripper
from cortexfs.tools.protocol import MEMORY_TOOLS, Printed
from cortexfs.tools.workers.spawn import python_command

if TYPE_CHECKING:
    from cortexfs.agents.programs.reported_usage import ReportedUsage
    from cortexfs.agents.programs.user_setup import UserSetup
    from cortexfs.http_api.server import RequestAnswerer

_KEPT_OUTPUT = 16 * KIB
_TOOL_SERVER = "cortexfs.mcp_server.sandbox_tools"
_HOOK = "cortexfs.adapters.sandbox_hook"
_AUTORUN = (
    "Git hooks and the settings of editors and coding agents are read-only here, and a new one is"
    " renamed to NAME.proposed. The user can allow them with the rule `mount:autorun write`."
)

# Takes a piece of a command's output, for those who watch it.
OutputSink = Callable[[str], None]
# Connects a command's streams, and returns once it has ended.
Attendant = Callable[[CommandProcess, OutputSink], Awaitable[CommandReport]]


def how_it_ended(report: CommandReport) -> str:
    if report.signal:
        return f"was killed by signal {report.signal} ({signal.strsignal(report.signal)})"
    return f"exited with status {report.status}"


def _module_of(program: KnownProgram) -> ModuleType:
    return importlib.import_module(f"{__package__}.{program.name}_launch")


class ProgramRun:
    """Runs the programs of one run. It lives for that run, as a `Loop` does."""

    def __init__(self, parts: RunParts, *, has_own_prompt: bool) -> None:
        """`has_own_prompt` is set where the user talks to the program, and we give it no task."""
        target, steps, active = parts.target, parts.steps, parts.active
        assert target.agent and isinstance(steps, AgentSteps)
        self._active, self._context, self._model = active, parts.context, parts.model
        self._agent, self._target = target.agent, target
        self._steps, self._sandbox = steps, steps.sandbox
        self._has_own_prompt = has_own_prompt
        session = parts.context.session
        origin = CallOrigin(session.name, active.run.id, session.get("workspace"))
        origin = origin if session.is_stored else NO_ORIGIN
        self._program_steps = ProgramSteps(steps.changes.end_step)
        self.models = ProgramModels(target, active, origin, parts.model, self._program_steps)
        self._conversation: ProgramConversation | None = None
        self._setup: UserSetup | None = None
        self._reports: ReportedUsage | None = None
        self._has_started = False
        steps.claim_project()
        self._token = f"ctx-{os.urandom(16).hex()}"

    def conversation(self, program: KnownProgram) -> ProgramConversation:
        if not self._conversation:
            self._conversation = ProgramConversation(self._context, program, self._active.run.id)
        return self._conversation

    @cached_property
    def _answer_request(self) -> "RequestAnswerer":
        from cortexfs.http_api.routes import Routes  # Most commands call no model.

        return Routes(self.models).answer

    async def _serve_front(self, client: tunnel.Socket) -> None:
        from cortexfs.http_api.server import serve_connection

        answer = self._reports.answer if self._reports else self._answer_request
        await serve_connection(self._token, answer, client)

    def _about_copy(self) -> list[str]:
        """Return what a coding agent must know of its private copy."""
        if not (copy_id := self._sandbox.environment.copy):
            return []
        copy = WorkspaceCopy.load(self._agent.instance, copy_id)
        return [f"Your workspace is {PRIVATE_COPY}", OWN_GIT if copy.git_at else ""]

    def _asides(self) -> list[str]:
        """Return what has happened since the last answer. A task of ours has that in its text."""
        if not self._has_own_prompt:
            return []
        messages = (entry.message for entry in reversed(self._context.entries))
        unanswered = itertools.takewhile(lambda m: m.role != "assistant", messages)
        return [m.content for m in unanswered if m.name == "aside"][::-1]

    def _about_autorun(self) -> str:
        """A coding agent runs its own tools, so no note of ours reaches their results."""
        policy = self._agent.sandbox_policy()
        is_protected = (
            policy.access("mount", "autorun") != "write" and not self._sandbox.environment.copy
        )
        return _AUTORUN if is_protected and policy.access("mount", "workspace") == "write" else ""

    def _launch_context(
        self, program: KnownProgram, arguments: list[str], url: str, has_front: bool
    ) -> LaunchContext:
        assert self._setup
        front = None
        if has_front:
            is_chosen = self._active.run.send.model or self._context.session.settings().model
            if is_chosen or self._agent.read(AgentFile.model) not in ("", "main"):
                self._setup.model = ""
            models = self._model(), small_model(self._target, self._model())
            front = program_front.settings(self.models, program, arguments, self._setup, models)
        own = system_mounts.own_code(has_host_usr=not self._agent.sandbox_policy().root)
        tools = {tool.name: tool for tool in self._agent.tools()}
        has_memory = not tools.keys().isdisjoint(MEMORY_TOOLS)
        # A program at a terminal has its own way to ask, and in a pipe nobody would answer.
        can_ask = QUESTION in tools and self._active.run.waits_for_user and not self._has_own_prompt
        server = python_command(own.python, own.path, _TOOL_SERVER)
        servers: dict[str, list[str]] = {}
        for name, tool in tools.items():
            if (entry := tool.read(ToolFile.entry)) and entry[0] == "mcp":
                # These programs allow neither a dot nor a plus in the name of a server.
                key = entry[1].replace(".", "_").replace("+", "_")
                servers.setdefault(key, [*server, "--server", entry[1]]).append(name)
        if has_memory or can_ask:
            servers[OWN_SERVER] = [*server, QUESTION] if can_ask else server
        prefix, cwd = self._context.prefix, self._sandbox.cwd
        memory = prefix.parts.get("memory", "") if prefix else ""
        brief = [memory, *self._about_copy(), self._about_autorun()]
        # A conversation that goes on keeps its system prompt, so a hook brings these if it can.
        if not program.continuing:
            brief += self._asides()
        return LaunchContext(
            arguments,
            self._setup,
            self.conversation(program).id,
            has_copy=bool(self._sandbox.environment.copy),
            url=url,
            token=self._token,
            front=front,
            has_network=self.models.has_network(),
            folders=[self._sandbox.environment.workspace or cwd, cwd],
            brief="\n\n".join(filter(None, brief)),
            servers=servers,
            hook=python_command(own.python, own.path, _HOOK),
            has_memory=has_memory,
        )

    def _tell_left_out(self, program: KnownProgram, context: LaunchContext) -> None:
        """A user at the terminal is told once, and again if that changes. A task, at its start."""
        text = context.setup.notice([*context.servers, OWN_SERVER])
        if self._has_own_prompt:
            path = f"{self._agent.instance.private()}/left-out/{self._agent.name}/{program.name}"
            if text == files.read_text(path):
                return
            files.write(path, text, durable=False)
        elif context.conversation or self._has_started:
            return
        if text:
            self._active.emit(Notice(f"{program.name}: {text}", is_warning=self._has_own_prompt))

    def _complete(self, spec: CommandSpec, url: str, has_front: bool) -> CommandSpec:
        """Add the variables that lead to the front at `url`, and what a known program needs."""
        name, *arguments = spec["words"]
        launch = Launch(list(map(os.fsdecode, arguments)))
        variables = dict(spec["variables"])
        if has_front:
            variables |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": self._token}
            variables |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": self._token}
        if program := known_program(name):
            context = self._launch_context(program, launch.arguments, url, has_front)
            launch = _module_of(program).launch(context)
            self._tell_left_out(program, context)
            own = dict(self._agent.sandbox_policy().env)
            variables |= {k: v for k, v in launch.default_variables.items() if k not in own}
            hooks = ProgramHooks(
                context.brief,
                self._steps.readable_memory,
                self.conversation(program),
                asides=self._asides(),
                recalls=self._has_own_prompt,
            )
            self._steps.answer_hook = hooks.answer
            variables |= dict.fromkeys(program.home_variables) | launch.variables
        return {
            **spec,
            "words": [name, *map(os.fsencode, launch.flags + launch.arguments)],
            "cwd": self._sandbox.cwd,
            "variables": variables,
            "files": launch.files,
            "json_defaults": launch.json_defaults,
            "last_step": launch.last_step,
        }

    def _add_files(self, program: KnownProgram | None, spec: SandboxSpec) -> None:
        if program:
            from cortexfs.agents.programs.user_setup import UserSetup

            program_conversation.add_store(spec, program)
            add_pasted_folder(spec)
            self._setup = UserSetup(spec)
            self._setup.show_matching(program.home_files)
            _module_of(program).bring(self._setup)
            self._setup.finish()

    async def _prepare_login(self, program: KnownProgram) -> None:
        """Ask once for all of the vendor's hosts, and get ready for the program's reports."""
        from cortexfs.agents.programs.reported_usage import ReportedUsage

        self._reports = ReportedUsage(self._active, program.vendor)
        if self._has_started:
            return
        if not self._has_own_prompt:
            session, rights = self._context.session, own_login.missing_hosts(self._agent, program)
            await refused_hosts.ask_for_all(self._agent, session, self._active.ask, rights)
        text = f"{program.name} uses its own login, so the figures are its own report"
        if not program.vendor:
            text = (
                f"{program.name} uses its own login, so its calls are neither counted nor limited"
            )
        else:
            text += ", and the cost is what an API key would have paid"
        self._active.emit(Notice(text, is_warning=self._has_own_prompt))

    @contextmanager
    def _ignoring_start_hosts(self, program: KnownProgram | None) -> Iterator[None]:
        """Do not ask the user about what a program fetches for itself before its first message."""
        grants = self._agent.grants
        report = grants.on_refusal

        def on_refusal() -> None:
            if program and not self.conversation(program).has_new_message:
                last = next(reversed(grants.refused), None)
                if last and last.kind == "network" and last.name in program.start_hosts:
                    del grants.refused[last]
                    return
            report()

        grants.on_refusal = on_refusal
        try:
            yield
        finally:
            grants.on_refusal = report

    async def _end_at_limit(self, reports: "ReportedUsage", scope: trio.CancelScope) -> None:
        await reports.is_over_limit.wait()
        scope.cancel()

    async def _attend(
        self, sandbox: CommandSandbox, spec: CommandSpec, attend: Attendant, has_front: bool
    ) -> tuple[CommandReport, str]:
        stripper = SequenceStripper()

        def show(text: str) -> None:
            self.models.activity.note_output()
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
                self._has_started = True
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
        self._active.run.tool = one_line(os.path.basename(name), 40)
        self._agent.log(f"run: {one_line(masked_command(spec['words']), 300)}")
        try:
            with (
                scrollback.call("run", self._active.run.send.input, "model"),
                self._ignoring_start_hosts(program),
            ):
                async with (
                    self._sandbox.for_command(partial(self._add_files, program)) as sandbox,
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
