"""The steps of a conversation that only an agent has: workspace, tools, memory and checkpoints."""

import os
from collections.abc import Callable, Iterator
from contextlib import (
    contextmanager,
    suppress,
)
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import trio

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Done, Event, Notice
from cortexfs.abi.paths import within
from cortexfs.abi.policy import READ_SKILLS
from cortexfs.abi.project_file import PROJECT_FILE
from cortexfs.abi.requests import Send
from cortexfs.abi.text import one_line
from cortexfs.abi.transcript import question_text
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.chat_steps import ChatSteps
from cortexfs.agents.engine.memory_hooks import MemoryHooks
from cortexfs.agents.engine.session_memory import Exchanges
from cortexfs.agents.execution import grants, project_commands
from cortexfs.agents.execution.change_tracker import ChangeTracker
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.agents.execution.tool_runner import ToolRunner
from cortexfs.agents.prompt import system_prompt
from cortexfs.agents.prompt.context import Context, Prefix
from cortexfs.agents.prompt.instructions import WorkspaceInstructions
from cortexfs.agents.runs.run import Run
from cortexfs.agents.sessions import further_folders, isolation, refused_hosts
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.working_directory import resolve_workspace
from cortexfs.copies import summary
from cortexfs.mcp.client.server_instructions import instructions_for
from cortexfs.sandbox.channel import RequestHandler
from cortexfs.sandbox.monitor import Note
from cortexfs.sandbox.spec import WORKSPACE, SessionEnvironment, on_host, working_path
from cortexfs.tools import catalog
from cortexfs.tools.protocol import Result, SandboxToolRequest

if TYPE_CHECKING:
    from cortexfs.memory.scope import MemoryScope

_MAX_SEEN = 2000


class AgentSteps(ChatSteps):
    """The steps for an agent. It owns the session's sandbox, tool runner and memory hooks."""

    sandbox: SessionSandbox

    def __init__(
        self,
        agent: AgentDefinition,
        session: Session,
        space: str,
        nursery: trio.Nursery,
        changed: Callable[[], None],
    ) -> None:
        super().__init__()
        self._agent = agent
        self._session = session
        self._nursery = nursery
        self.sandbox = SessionSandbox(agent, nursery, self._serve_request, changed, self._on_loss)
        self.answer_hook: RequestHandler | None = None
        """Set while a coding agent runs in the sandbox."""
        self.changes = ChangeTracker(agent, session, self.sandbox, self.current)
        self._tools = ToolRunner(agent, session, self.sandbox, self.current, self.changes)
        self._memory = MemoryHooks(agent, space, session.is_stored)
        self._held_progress: list[str] | None = None
        self._borrows_copy = False
        self._failed_setup = ""
        """What the model is told with its first result."""
        self._instructed: set[str] = set()
        self.sandbox.on_progress = self._on_progress
        agent.grants.on_refusal = self._on_refusal
        if not space:
            agent.grants.workspace = session.get("workspace")

    def _on_refusal(self) -> None:
        """Publish what the run was refused, and call the user about a host that they can allow."""
        if not (active := self.current.active):
            return
        run = active.run
        run.refused = list(map(str, self._agent.grants.refused))
        run.changed()
        for question in refused_hosts.questions(self._agent, self._session, "", run.refused[-1:]):
            run.notify("asks", question_text(question))

    async def _serve_request(self, request: SandboxToolRequest) -> Result:
        if request.hook:
            return await self.answer_hook(request) if self.answer_hook else Result("")
        return await self._tools.serve_request(request)

    async def approve_command(self, command: str) -> None:
        """Raise unless the user allows a command that a coding agent is about to run itself."""
        await self._tools.approvals.require("shell.exec", {"cmd": command}, "")

    def claim_project(self) -> None:
        self._memory.claim_project(self._tools.tool_context())

    def readable_memory(self) -> "MemoryScope | None":
        return self._memory.scope(self._tools.tool_context())

    @contextmanager
    def granting(self, send: Send) -> Iterator[None]:
        try:
            with grants.for_run(self._agent, self._session, send):
                if send.read_only:
                    self.sandbox.enforce_policy()
                yield
        finally:
            self.sandbox.cancel_early_start()  # A run that is refused never gets to `finish_run`.
            self._held_progress = None
            if send.allow:
                self.sandbox.enforce_policy()

    async def _enter_copy(
        self, send: Send, environment: SessionEnvironment, report: Callable[[str], None]
    ) -> SessionEnvironment:
        from cortexfs.agents.execution import private_copy  # It loads SQLite.

        copy = await private_copy.prepare(self._agent, self._session, send, environment, report)
        # The caller may be in a folder that the user has made since.
        start = on_host(environment.directory, copy.workspace)
        if within(start, copy.workspace) and not os.path.isdir(copy.stored_at(start)):
            return replace(environment, directory=working_path(WORKSPACE, copy.workspace))
        return environment

    async def enter_workspace(
        self, send: Send, task: str, report: Callable[[str], None]
    ) -> tuple[SessionEnvironment, str]:
        environment = resolve_workspace(self._agent, self._session, send)[0]
        if environment.copy:
            environment = await self._enter_copy(send, environment, report)
            self._session.note_task(task)
        further_folders.remember(self._session, send.mounts)
        cwd = environment.directory
        # A changed PATH is not worth the loss of a running sandbox.
        if not self.sandbox.running or not self._session.exists():
            self.sandbox.environment = environment
        self.sandbox.cwd, self.sandbox.network.variables = cwd, environment.variables
        self.sandbox.mark_used()
        self._borrows_copy = bool(send.copy)
        self._memory.forget_lessons()
        self._tools.seen.clear()
        self._tools.seen.update(self._session.load("seen", dict[str, str]) or {})
        return environment, cwd

    async def build_prefix(self, task: str, window: Callable[[], int]) -> Prefix:
        session = self._session
        place = system_prompt.Place(
            session.get("workspace"), session.settings().copy, session.get("cwd")
        )
        agent = grants.outside_plan_mode(self._agent)
        grants.note_changes(agent, session)
        build = partial(system_prompt.build_prefix, agent, place, self._tools.loaded().pinned)
        prefix = await trio.to_thread.run_sync(build, window())  # It may wait for git.
        self._instructed = set(prefix.parts)
        if brief := await self._memory.initial_brief(self._tools.tool_context(), task, window()):
            prefix.parts["memory"] = brief
        return prefix

    def skills_for(self, task: str, window: int) -> dict[str, str]:
        permissions, workspace = self._agent.permissions(), self._session.get("workspace")
        if permissions.refusal(READ_SKILLS):
            return {}
        policy, copy = permissions.sandbox_policy(), self.sandbox.environment.copy
        found = WorkspaceInstructions(self._agent.instance, policy, workspace, copy)
        return found.offers(task, window)

    def changed_rights(self) -> list[str]:
        return grants.note_changes(self._agent, self._session)

    def only_reads(self, name: str) -> bool:
        return self._tools.only_reads(name)

    def expect_calls(self) -> None:
        self._held_progress = []
        self.sandbox.start_early()

    async def expect_command(self) -> None:
        if not self._due_setup():  # That comes first, and needs the other kind of sandbox.
            self._held_progress = []
            await self.sandbox.launch_for_command()
            self._nursery.start_soon(self.changes.get_ready)

    def deliver_messages(self, add: Callable[[str], None]) -> None:
        self._memory.deliver_messages(self._tools.tool_context(), add)

    async def recall(self, context: Context, message: str, window: int) -> str:
        return await self._memory.recall(self._tools.tool_context(), context, message, window)

    def before_compaction(self, context: Context, send: Send) -> None:
        self._memory.before_compaction(self._tools.tool_context(), context, send)

    def capture(self, context: Context, run: Run, exchanges: Exchanges, is_ok: bool) -> None:
        with suppress(CtxError, OSError):  # The agent may have been removed.
            self._memory.after_run(self._tools.tool_context(), context, run, exchanges, is_ok)

    async def call_tool(
        self, name: str, given: dict[str, Any] | str, call_id: str = ""
    ) -> tuple[str, Result]:
        name = self._tools.resolve_name(name)
        lessons = await self._memory.before_call(
            self._tools.tool_context(), name, given, self.sandbox.cwd
        )
        result = await self._tools.call_for_model(name, given, call_id)
        new = [*self._new_instructions(result), *self._server_instructions(name, given, result)]
        if self._failed_setup:
            new.append(self._failed_setup)
            self._failed_setup = ""
        result.content = "\n".join([*lessons, result.content, *new])
        return name, result

    def _server_instructions(self, name: str, given: object, result: Result) -> list[str]:
        """Return the instructions of an MCP server whose tool was loaded or called, once."""
        if name in ("load", "pin", "help") and isinstance(given, dict):
            name = self._tools.resolve_name(str(given.get("name", given.get("tool"))))
        tool = None if result.error else catalog.find(self._agent.tool_path(), name)
        found = instructions_for([tool] if tool else [])
        new = [f"\n[{text}]" for part, text in found.items() if part not in self._instructed]
        self._instructed.update(found)
        return new

    def _new_instructions(self, result: Result) -> list[str]:
        """Return the instruction files above a file that was just used, once in each context."""
        environment = self.sandbox.environment
        if not (result.file and environment.workspace):
            return []
        folder = os.path.dirname(on_host(result.file.path, environment.workspace))
        if folder == environment.workspace or folder in self._instructed:
            return []
        where = self._agent.sandbox_policy(), environment.workspace, environment.copy
        found = WorkspaceInstructions(self._agent.instance, *where).below_top(folder)
        new = [f"\n[{text}]" for name, text in found.items() if name not in self._instructed]
        self._instructed |= {folder, *found}
        return new

    def _warnings(self) -> Iterator[str]:
        permissions = self._agent.permissions()
        if permissions.project.notice:
            yield permissions.project.notice
        for mount in permissions.project_mounts():
            if not os.path.exists(mount.source):
                yield f"{PROJECT_FILE} names the folder {mount.source}, which is not there"
        if self.sandbox.environment.copy:
            yield from isolation.written_directly(self._agent, self.sandbox.environment.workspace)

    def _due_setup(self) -> str:
        """Return the project's setup command, unless it has succeeded in this session."""
        command = project_commands.setup_of(self._agent)
        return command if command and self._session.load("setup", str) != command else ""

    async def _set_up(self, command: str, seconds: float) -> None:
        """A failure does not end the run, whose task may be to mend it. The next tries again."""
        self.current.emit(Notice(f"setting up: {command}"))
        script = project_commands.as_script(self._agent, command)
        result = await self._tools.run_check(script, seconds)
        if not result.error:
            self._session.save("setup", command)
            return
        output = one_line(result.content[-300:], 300)
        text = f"the project's setup `{one_line(command, 100)}` failed: {output}"
        self.log(text)
        self.current.emit(Notice(text, is_warning=True))
        self._failed_setup = f"\n[{text}]"

    async def begin_work(self) -> None:
        active, self._failed_setup = self.current.active, ""
        if not active or active.run.send.ancestors:  # Its caller has done all this.
            return
        for text in self._warnings():
            active.emit(Notice(text, is_warning=True))
        if command := self._due_setup():
            await self._set_up(command, max(1, active.budget.left("seconds")))

    def standing_check(self) -> str:
        if (active := self.current.active) and active.run.send.ancestors:
            return self._agent.read(AgentFile.check)  # The project's is for the whole task.
        return project_commands.check_of(self._agent)

    async def run_check(self, command: str, seconds: float) -> Result:
        script = project_commands.as_script(self._agent, command)
        result = await self._tools.run_check(script, seconds)
        if (copy := self.sandbox.environment.copy) and self.current.active:
            with suppress(CtxError, OSError):  # The check then counts as stale.
                version = await trio.to_thread.run_sync(
                    summary.current_version, self._agent.instance, copy
                )
                self.current.active.run.checked_version = version
        return result

    async def finish_run(self, done: Done) -> list[Event]:
        self.sandbox.cancel_early_start()
        done.refused = list(map(str, self._agent.grants.refused))
        self._agent.grants.refused = {}
        with suppress(OSError):
            if seen := list(self._tools.seen.items())[-_MAX_SEEN:]:
                self._session.save("seen", dict(seen))
        if self._borrows_copy:
            await self.sandbox.stop()  # It would keep its owner from discarding the copy.
        notices, done.files = await self.changes.end_run()
        return notices

    def log(self, text: str) -> None:
        self._agent.log(text)

    def show_progress(self) -> None:
        held, self._held_progress = self._held_progress, None
        for text in held or ():
            self._on_progress(text)

    def _on_progress(self, text: str) -> None:
        if self._held_progress is not None:
            self._held_progress.append(text)
        else:
            self.current.emit(Notice(text, is_warning=True))

    def _on_loss(self, text: str) -> None:
        """Tell the model that its background processes are gone: now, or at its next turn."""
        if self.current.active:
            self.sandbox.notes.add(Note(text))
            return
        with suppress(OSError):  # The session may have been removed.
            self._session.add_notice(text)
