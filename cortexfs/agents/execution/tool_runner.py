"""The one path from an agent's call to a result: find the tool, check it, run it, log it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import trio

from cortexfs.abi import frames
from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Notice
from cortexfs.abi.policy import Right
from cortexfs.abi.transcript import QUESTION
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution import executors, grants, wrappers
from cortexfs.agents.execution.approvals import Approvals
from cortexfs.agents.execution.change_tracker import ChangeTracker
from cortexfs.agents.execution.delegation import AgentToolContext
from cortexfs.agents.execution.executors import PendingCall
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.agents.runs.run import CurrentRun
from cortexfs.agents.sessions.session import Session
from cortexfs.service.activation import log, report
from cortexfs.tools import arguments, builtins, catalog
from cortexfs.tools.catalog import TSH, ToolObject
from cortexfs.tools.loaded import LoadedTools, LoadedToolsState, default_config
from cortexfs.tools.output import bounded
from cortexfs.tools.protocol import Invocation, Origin, Result, SandboxToolRequest


class ToolRunner:
    """Runs the tool calls of one session, whether a model, the user or a program makes them.

    The session's `AgentSteps` owns it, and it lives as long as the conversation.
    """

    def __init__(
        self,
        agent: AgentDefinition,
        session: Session,
        sandbox: SessionSandbox,
        current: CurrentRun,
        changes: ChangeTracker,
    ) -> None:
        self._agent = agent
        self._session = session
        self._sandbox = sandbox
        self._current = current
        self._changes = changes
        self.approvals = Approvals(agent, current)
        self._calls, self._asking = 0, ExitStack()
        self._state: LoadedToolsState | None = None
        execute = executors.by_kind(sandbox, self.loaded, self.tool_context)
        self.seen: dict[str, str] = {}
        """The stamp of each file as the model last saw it, by its path on the host."""
        execute = wrappers.with_seen_files(
            self.seen, lambda: sandbox.environment.workspace, execute
        )
        execute = wrappers.with_checkpoint(changes.changing, execute)
        execute = wrappers.with_approval(self.approvals.require, execute)
        self._execute = wrappers.with_policy(execute)

    def tool_context(self, call_id: str = "") -> AgentToolContext:
        """Return the context for a tool that runs in this process."""
        return AgentToolContext(
            self._agent,
            self._session.name,
            self._sandbox.environment,
            active=self._current.active,
            call_id=call_id,
            approve=self.approvals.require,
            configure=self._configure,
        )

    @contextmanager
    def _asking_for_hosts(self) -> Iterator[None]:
        """While any call runs, let an attending user allow the hosts that have no rule."""
        if not self._calls:
            ask, active = None, self._current.active
            if active and active.run.send.ask_network:
                ask = partial(grants.ask, self._agent, self._session, active)
            self._asking.enter_context(self._sandbox.network.asking(ask))
            self._asking.callback(self._agent.grants.for_call.clear)
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            if not self._calls:
                self._asking.close()

    async def call_for_model(self, name: str, given: dict[str, Any] | str, call_id: str) -> Result:
        with self._asking_for_hosts():
            return await self._call(name, given, call_id)

    async def run_check(self, command: str, seconds: float) -> Result:
        """Run a check. It is the caller's own command, so it needs no rule, only the sandbox."""
        given = {"cmd": command, "timeout": seconds}
        invocation = Invocation("shell.exec", "core", "shell", given, self._sandbox.cwd)
        with self._asking_for_hosts():
            async with self._changes.changing(wrappers.WritingCall()):
                result = await (await self._sandbox.ready()).call(invocation)
        self._append_notes(result)
        return result

    def loaded(self) -> LoadedTools:
        """Return the tools that this session has loaded and pinned."""
        # A session that was removed and started again must not inherit the old one's state.
        if self._state is None or not self._session.files.size("context/tools.json"):
            self._state = self._session.load("tools", LoadedToolsState) or LoadedToolsState()
        pins = self._agent.read(AgentFile.pin)
        return LoadedTools(self._state, pins, default_config(self._agent.instance))

    def resolve_name(self, name: str) -> str:
        """Turn `fs_read` into `fs.read`. Declared tools lose their dots, and models copy that."""
        if (dotted := name.replace("_", ".", 1)) != name:
            with suppress(CtxError, OSError):  # The call itself will report the problem.
                path = self._agent.tool_path()
                if not catalog.find(path, name) and catalog.find(path, dotted):
                    return dotted
        return name

    def only_reads(self, name: str) -> bool:
        """Whether a tool changes nothing, and never waits for the user."""
        with suppress(CtxError, OSError):
            tool = catalog.find(self._agent.tool_path(), name := self.resolve_name(name))
            asks = name == QUESTION or self._agent.permissions().needs_approval(name)
            return bool(tool and tool.has("readonly") and not asks)
        return False

    def _find(self, name: str) -> ToolObject:
        if name == TSH.name:
            raise invalid('tsh takes {"tool": NAME, "input": {...}}')
        if tool := catalog.find(self._agent.tool_path(), name):
            return tool
        known = ", ".join(tool.name for tool in self._agent.tools()) or "none"
        raise CtxError("ENOENT", f"there is no tool {name[:80]!r}", f"the tools are: {known}")

    def _find_allowed(self, name: str) -> ToolObject:
        tool = self._find(self.resolve_name(name))
        self._agent.permissions().require(Right("tool", tool.name, "execute"), tool)
        return tool

    async def _call(
        self,
        name: str,
        given: dict[str, Any] | str,
        call_id: str = "",
        cwd: str = "",
        origin: Origin = "model",
    ) -> Result:
        """Run a call whose name has been through `resolve_name`. Any failure becomes a result."""
        scrollback, began = self._sandbox.scrollback, time.monotonic()
        with scrollback.call(name, given, origin):
            try:
                if isinstance(given, str):
                    frames.parse_object(given, f"the input of {name}")
                    raise invalid(f"the input of {name} must be a JSON object")
                if name in builtins.BUILTINS:
                    result = await self._builtin(name, given)
                else:
                    tool, cwd = self._find(name), cwd or self._sandbox.cwd
                    if self._state and name in self._state.loaded:
                        self.loaded().load(name)  # It is now the most recently used.
                    call = PendingCall(tool, given, call_id, cwd, origin, self._agent.permissions())
                    result = await self._execute(call)
            except Exception as error:
                result = Result.of(report(error))
            except trio.Cancelled:
                self._agent.log(f"call cancelled: {name} {frames.dumps(given)[:300]}")
                raise
            if origin != "program":
                scrollback.result(name, result)
                self._append_notes(result)
        outcome = f"failed ({result.error})" if result.error else "ok"
        log.debug("tool call %.80r: %s in %.3f s", name, outcome, time.monotonic() - began)
        if result.error != "EACCES":  # A refusal has logged itself.
            self._agent.log(f"call {outcome}: {name} {frames.dumps(given)[:300]}")
        return result

    def _append_notes(self, result: Result) -> None:
        """Add what the sandbox refused or stopped to a result, and show it to the user too."""
        for note in self._sandbox.notes.take():
            result.content = Result.ended(result.content, note).content
            self._sandbox.scrollback.note(note)
            self._current.emit(Notice(note))

    async def _builtin(self, name: str, given: dict[str, Any]) -> Result:
        if name == "loads":
            await self._sandbox.flush()
        loaded = self.loaded()
        text = builtins.Builtins(
            tools=self._agent.tools,
            find=self._find_allowed,
            path_of=lambda tool: f"/ctx/tool/{tool.name}",
            loaded=loaded,
            workers=self._sandbox.resident,
            evict=self._sandbox.workers.evict,
        ).run(name, given)
        if name in ("load", "unload", "pin", "unpin"):
            await self._save(loaded)
        return Result(bounded(text, spill=False))

    async def _configure(self, changes: dict[str, int]) -> dict[str, int]:
        """Change the tool shell's settings for this session, and return all of them."""
        loaded = self.loaded()
        loaded.configure(changes)
        await self._save(loaded)
        return loaded.config

    async def _save(self, loaded: LoadedTools) -> None:
        self._session.save("tools", loaded.state)
        self._sandbox.workers.configure(loaded)
        await self._sandbox.flush()

    async def serve_request(self, request: SandboxToolRequest) -> Result:
        """Run a call that `tsh` made inside the sandbox, as one of the agent's own."""
        if request.typed:
            await self._sandbox.flush()  # The typed line must reach the screen first.
        name, given = self.resolve_name(request.tool), request.input
        try:
            if request.words and name in builtins.BUILTINS:
                given = builtins.parse_words(name, request.words)
            elif request.words:
                given = arguments.parse_input(self._find_allowed(name), request.words)
        except CtxError as error:
            if request.typed:
                self._sandbox.scrollback.result("", Result.of(error))
            return Result.of(error)
        origin: Origin = "user" if request.typed else "program"
        return await self._call(name, given, cwd=request.cwd, origin=origin)
