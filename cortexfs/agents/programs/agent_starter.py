"""Prepare the starts of a coding agent: its files, its conversation, its models and its tools."""

import importlib
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from cortexfs.abi.controls import AgentFile, ToolFile
from cortexfs.abi.events import Notice
from cortexfs.abi.transcript import QUESTION
from cortexfs.agents.engine.steps import AgentSteps
from cortexfs.agents.engine.work import RunParts
from cortexfs.agents.execution.command_sandbox import (
    add_pasted_folder,
)
from cortexfs.agents.programs import command_approval, program_conversation, program_front
from cortexfs.agents.programs.known_programs import KnownProgram
from cortexfs.agents.programs.program_conversation import ProgramConversation
from cortexfs.agents.programs.program_hooks import ProgramHooks
from cortexfs.agents.programs.program_launch import (
    OWN_SERVER,
    Launch,
    LaunchContext,
)
from cortexfs.agents.programs.program_models import ProgramModels, small_model
from cortexfs.agents.programs.user_setup import UserSetup
from cortexfs.agents.prompt.facts import OWN_GIT, PRIVATE_COPY, PROJECT_CHECK
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import files
from cortexfs.host.python_commands import python_command
from cortexfs.sandbox import system_mounts
from cortexfs.sandbox.spec import SandboxSpec
from cortexfs.tools.protocol import MEMORY_TOOLS, Result

_TOOL_SERVER = "cortexfs.mcp_server.sandbox_tools"
_HOOK = "cortexfs.adapters.sandbox_hook"
_AUTORUN = (
    "Git hooks and the settings of editors and coding agents are read-only here, and a new one is"
    " renamed to NAME.proposed. The user can allow them with the rule `mount:autorun write`."
)


class AgentStarter:
    """Prepares each start of one coding agent in one run. Its `ProgramRun` owns it."""

    def __init__(
        self, program: KnownProgram, parts: RunParts, models: ProgramModels, *, has_own_prompt: bool
    ) -> None:
        assert parts.target.agent and isinstance(parts.steps, AgentSteps)
        self.program = program
        self.conversation = ProgramConversation(parts.context, program, parts.active.run.id)
        self.has_started = False
        self._active, self._context, self._model = parts.active, parts.context, parts.model
        self._agent, self._target = parts.target.agent, parts.target
        self._steps, self._sandbox = parts.steps, parts.steps.sandbox
        self._models, self._has_own_prompt = models, has_own_prompt
        self._module = importlib.import_module(f"{__package__}.{program.name}_launch")
        self._setup: UserSetup | None = None

    def add_files(self, spec: SandboxSpec) -> None:
        """Add to the plan of its sandbox. A thread calls this, before `launch`."""
        program_conversation.add_store(spec, self.program)
        add_pasted_folder(spec)
        self._setup = UserSetup(spec)
        self._setup.show_matching(self.program.home_files)
        self._module.bring(self._setup)
        self._setup.finish()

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

    def _about_check(self) -> str:
        check = self._agent.project().granted.check
        return PROJECT_CHECK.format(check) if check else ""

    def _launch_context(
        self, arguments: list[str], url: str, token: str, has_front: bool
    ) -> LaunchContext:
        assert self._setup
        front = None
        if has_front:
            is_chosen = self._active.run.send.model or self._context.session.settings().model
            if is_chosen or self._agent.read(AgentFile.model) not in ("", "main"):
                self._setup.model = ""
            models = self._model(), small_model(self._target, self._model())
            front = program_front.settings(
                self._models, self.program, arguments, self._setup, models
            )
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
        brief = [memory, *self._about_copy(), self._about_autorun(), self._about_check()]
        # A conversation that goes on keeps its system prompt, so a hook brings these if it can.
        if not self.program.continuing:
            brief += self._asides()
        return LaunchContext(
            arguments,
            self._setup,
            self.conversation.id,
            has_copy=bool(self._sandbox.environment.copy),
            url=url,
            token=token,
            front=front,
            has_network=self._models.has_network(),
            folders=[self._sandbox.environment.workspace or cwd, cwd],
            brief="\n\n".join(filter(None, brief)),
            servers=servers,
            hook=python_command(own.python, own.path, _HOOK),
            has_memory=has_memory,
            has_approval=bool(self._agent.project().approval),
        )

    def _tell_left_out(self, context: LaunchContext) -> None:
        """A user at the terminal is told once, and again if that changes. A task, at its start."""
        text = context.setup.notice([*context.servers, OWN_SERVER])
        if self._has_own_prompt:
            folder = f"{self._agent.instance.private()}/left-out/{self._agent.name}"
            path = f"{folder}/{self.program.name}"
            if text == files.read_text(path):
                return
            files.write(path, text, durable=False)
        elif context.conversation or self.has_started:
            return
        if text:
            self._active.emit(
                Notice(f"{self.program.name}: {text}", is_warning=self._has_own_prompt)
            )

    async def _decide(self, command: str) -> Result:
        asks_itself = self.program.asks_for_hooks and self._active.run.takes_keys
        approve = None if asks_itself else self._steps.approve_command
        return await command_approval.decide(self._agent, approve, command)

    def launch(self, arguments: list[str], url: str, token: str, *, has_front: bool) -> Launch:
        """Return what to add to the command, and answer its hooks from now on."""
        context = self._launch_context(arguments, url, token, has_front)
        launch: Launch = self._module.launch(context)
        self._tell_left_out(context)
        own = dict(self._agent.sandbox_policy().env)
        defaults = {k: v for k, v in launch.default_variables.items() if k not in own}
        launch.variables = dict.fromkeys(self.program.home_variables) | defaults | launch.variables
        hooks = ProgramHooks(
            context.brief,
            self._steps.readable_memory,
            self.conversation,
            asides=self._asides(),
            recalls=self._has_own_prompt,
            decide=self._decide,
            record=None if has_front else self._models.journal.note_reported,
        )
        self._steps.answer_hook, self.has_started = hooks.answer, True
        return launch

    @contextmanager
    def ignoring_start_hosts(self) -> Iterator[None]:
        """Do not ask the user about what a program fetches for itself before its first message."""
        grants = self._agent.grants
        report = grants.on_refusal

        def on_refusal() -> None:
            if not self.conversation.has_new_message:
                last = next(reversed(grants.refused), None)
                if last and last.kind == "network" and last.name in self.program.start_hosts:
                    del grants.refused[last]
                    return
            report()

        grants.on_refusal = on_refusal
        try:
            yield
        finally:
            grants.on_refusal = report
