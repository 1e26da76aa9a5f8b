"""Running a program in the sandbox, for a run that it does in place of our own loop.

The program gets a new sandbox with an HTTP front, and whatever it leaves running ends with it.
"""

import importlib
import itertools
import os
import signal
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import trio

from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.abi.events import Notice
from cortexfs.abi.limits import KIB
from cortexfs.abi.text import one_line
from cortexfs.abi.transcript import QUESTION
from cortexfs.agents.engine.steps import AgentSteps
from cortexfs.agents.engine.work import RunParts
from cortexfs.agents.execution.command_sandbox import CommandProcess, CommandReport, CommandSandbox
from cortexfs.agents.execution.wrappers import WritingCall
from cortexfs.agents.programs import program_conversation, user_setup
from cortexfs.agents.programs.known_programs import KnownProgram, known_program
from cortexfs.agents.programs.masked_command import masked_command
from cortexfs.agents.programs.program_conversation import ProgramConversation
from cortexfs.agents.programs.program_hooks import ProgramHooks
from cortexfs.agents.programs.program_launch import FrontSettings, Launch, LaunchContext
from cortexfs.agents.programs.program_models import ProgramModels, small_model
from cortexfs.agents.programs.program_steps import ProgramSteps
from cortexfs.agents.prompt.facts import OWN_GIT, PRIVATE_COPY
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.models.protocol import NO_ORIGIN, CallOrigin
from cortexfs.network import tunnel
from cortexfs.sandbox import system_mounts
from cortexfs.sandbox.spec import SandboxSpec
from cortexfs.terminal.command_host import CommandSpec
from cortexfs.terminal.sequences import SequenceStripper
from cortexfs.tools.protocol import MEMORY_TOOLS, Printed
from cortexfs.tools.workers.spawn import python_command

if TYPE_CHECKING:
    from cortexfs.http_api.server import RequestAnswerer

_KEPT_OUTPUT = 16 * KIB
_MEMORY_SERVER = "cortexfs.mcp_server.sandbox_tools"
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

        await serve_connection(self._token, self._answer_request, client)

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
        self, program: KnownProgram, arguments: list[str], url: str
    ) -> LaunchContext:
        model, front = self._model(), None
        if url:
            driver = model.read(ModelFile.driver) or model.provider.read(ProviderFile.driver)
            front = FrontSettings(
                url,
                self._token,
                model.id,
                small_model(self._target, model).id,
                is_native=driver == program.api_format,
                window=model.read(ModelFile.window),
                max_tokens=model.read(ModelFile.default).get("max_tokens"),
            )
        own = system_mounts.own_code(has_host_usr=not self._agent.sandbox_policy().root)
        tools = {tool.name for tool in self._agent.tools()}
        has_memory = not tools.isdisjoint(MEMORY_TOOLS)
        # A program at a terminal has its own way to ask, and in a pipe nobody would answer.
        can_ask = QUESTION in tools and self._active.run.waits_for_user and not self._has_own_prompt
        server = python_command(own.python, own.path, _MEMORY_SERVER)
        if can_ask:
            server.append(QUESTION)
        prefix, cwd = self._context.prefix, self._sandbox.cwd
        memory = prefix.parts.get("memory", "") if prefix else ""
        brief = [memory, *self._about_copy(), self._about_autorun()]
        # A conversation that goes on keeps its system prompt, so a hook brings these if it can.
        if not program.continuing:
            brief += self._asides()
        return LaunchContext(
            arguments,
            self.conversation(program).id,
            bool(self._sandbox.environment.copy),
            front,
            has_network=self.models.has_network(),
            folders=[self._sandbox.environment.workspace or cwd, cwd],
            brief="\n\n".join(filter(None, brief)),
            memory_server=server if has_memory or can_ask else [],
            hook=python_command(own.python, own.path, _HOOK),
            has_memory=has_memory,
        )

    def _complete(self, spec: CommandSpec, url: str) -> CommandSpec:
        """Add the variables that lead to the front at `url`, and what a known program needs."""
        name, *arguments = spec["words"]
        launch = Launch(list(map(os.fsdecode, arguments)))
        variables = dict(spec["variables"])
        if url:
            variables |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": self._token}
            variables |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": self._token}
        if program := known_program(name):
            context = self._launch_context(program, launch.arguments, url)
            launch = importlib.import_module(f"{__package__}.{program.name}_launch").launch(context)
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
        }

    def _add_files(self, program: KnownProgram | None, spec: SandboxSpec) -> None:
        if program:
            program_conversation.add_store(spec, program)
            user_setup.add_home_files(spec, program.home_files)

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
            if has_front:
                inner = await sandbox.sockets.new(trio.socket.AF_INET)
                listener = await tunnel.listen(inner, ("127.0.0.1", 0))
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                nursery.start_soon(tunnel.serve, listener, self._serve_front)
            async with sandbox.command(self._complete(spec, url)) as process:
                report = await attend(process, show)
            nursery.cancel_scope.cancel()
        self._active.run.exit_status = 128 + report.signal if report.signal else report.status
        return report, process.output

    async def execute(
        self, spec: CommandSpec, attend: Attendant, *, has_front: bool = True
    ) -> tuple[CommandReport, str]:
        """Run a command to its end. Returns how it ended, and the last of its output."""
        name = os.fsdecode(spec["words"][0])
        program, scrollback = known_program(spec["words"][0]), self._sandbox.scrollback
        self._active.run.tool = one_line(os.path.basename(name), 40)
        self._agent.log(f"run: {one_line(masked_command(spec['words']), 300)}")
        try:
            with scrollback.call("run", self._active.run.send.input, "model"):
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
