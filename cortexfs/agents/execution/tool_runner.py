"""The one way from a call to a tool: find it, check policy, ask a person, run it."""

from collections.abc import Callable
from typing import Any, Protocol

import msgspec
import trio

from cortexfs.abi import frames
from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.messages import Call
from cortexfs.abi.policy import NETWORK, Right
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.agents.sessions.session import Session
from cortexfs.sandbox.system import OFFLINE
from cortexfs.service.activation import report
from cortexfs.tools import arguments, builtins, catalog
from cortexfs.tools.catalog import TSH, ToolObject
from cortexfs.tools.hosted_context import ToolContext, invoke_hosted
from cortexfs.tools.loaded import LoadedTools, LoadedToolsState, config_text, default_config
from cortexfs.tools.output import bounded
from cortexfs.tools.protocol import Evict, Origin, Result, SandboxToolRequest, Tune, WorkerInfo


class ToolRunnerHooks(Protocol):
    """Whoever a call is made for: a run, or the session itself between runs."""

    session: Session

    def tool_context(self) -> ToolContext: ...

    async def approve(self, tool: str, given: dict[str, Any], call_id: str) -> None:
        """Raise unless a person agrees."""

    async def before_change(self) -> None:
        """Awaited before a tool that may write."""


def unwrap(call: Call) -> tuple[str, dict[str, Any] | str]:
    """The tool that a call means, and its input. Input that is no object stays text."""
    arguments = call.arguments
    if call.name != TSH.name or isinstance(arguments, str) or "tool" not in arguments:
        return call.name, arguments
    # Small models put the input beside `tool`, or quote it. The meaning is clear either way.
    given = arguments.get("input", {k: v for k, v in arguments.items() if k != "tool"}) or {}
    if isinstance(given, str):
        try:
            given = frames.parse_object(given, "the input")
        except CtxError:
            return str(arguments["tool"]), given
    return str(arguments["tool"]), given if isinstance(given, dict) else frames.dumps(given)


class ToolRunner:
    def __init__(
        self,
        agent: AgentDefinition,
        nursery: trio.Nursery,
        attendant: ToolRunnerHooks,
        changed: Callable[[], None],
    ) -> None:
        self.agent = agent
        self.attendant = attendant
        self.bench = SessionSandbox(agent, nursery, self._answer, changed)
        self._choices: LoadedToolsState | None = None

    @property
    def cwd(self) -> str:
        return self.bench.cwd

    @cwd.setter
    def cwd(self, cwd: str) -> None:
        self.bench.cwd = cwd

    def _loaded(self) -> LoadedTools:
        # A session that was removed, and is begun again, must not inherit from its namesake.
        session = self.attendant.session
        if self._choices is None or not session.files.size("context/tools.json"):
            self._choices = session.load("tools", LoadedToolsState) or LoadedToolsState()
        pins = self.agent.read(AgentFile.pin)
        return LoadedTools(self._choices, pins, default_config(self.agent.instance))

    def pinned(self) -> list[str]:
        """The tools to declare as functions of their own."""
        return self._loaded().pinned

    def _find(self, name: str) -> ToolObject:
        path = self.agent.tool_path()
        # Declared functions lose their dots, and models copy that spelling.
        tool = catalog.find(path, name) or catalog.find(path, name.replace("_", ".", 1))
        if name == TSH.name:
            raise invalid('tsh takes {"tool": NAME, "input": {...}}')
        if tool is None:
            known = ", ".join(tool.name for tool in self.agent.tools()) or "none"
            raise CtxError("ENOENT", f"there is no tool {name[:80]!r}", f"the tools are: {known}")
        return tool

    def _allowed(self, name: str) -> ToolObject:
        tool = self._find(name)
        self.agent.require(Right("tool", tool.name, "execute"), tool)
        return tool

    async def call(
        self,
        name: str,
        given: dict[str, Any] | str,
        call_id: str = "",
        cwd: str = "",
        origin: Origin = "model",
    ) -> Result:
        """A failure of any kind is a result, for the model to read."""
        with self.bench.screen.call(name, given, origin):
            try:
                if isinstance(given, str):
                    frames.parse_object(given, f"the input of {name}")
                    raise invalid(f"the input of {name} must be a JSON object")
                if name in builtins.BUILTINS:
                    result = await self._builtin(name, given)
                else:
                    result = await self._call(name, given, call_id, cwd or self.cwd, origin)
            except Exception as error:
                result = Result.of(report(error))
            if origin != "program":
                self.bench.screen.result(name.replace("shell_", "shell."), result)
        if result.error != "EACCES":
            outcome = f"failed ({result.error})" if result.error else "ok"
            self.agent.log(f"call {outcome}: {name} {frames.dumps(given)[:300]}")
        return result

    async def _call(
        self, name: str, given: dict[str, Any], call_id: str, cwd: str, origin: Origin
    ) -> Result:
        tool = self._allowed(name)
        if self.agent.needs_approval(tool.name):
            await self.attendant.approve(tool.name, given, call_id)
            tool = self._allowed(name)  # The wait may have been long.
        if self._choices and tool.name in self._choices.loaded:
            self._loaded().load(tool.name)
        if (tool.kind, tool.name) == ("runtime", "tsh.config"):
            loaded = self._loaded()
            loaded.configure(given)
            await self._commit(loaded)
            return Result(config_text(loaded.config))
        if not tool.has("readonly"):
            await self.attendant.before_change()
        invocation = tool.invocation(given, cwd)
        if tool.kind == "runtime":
            result = await invoke_hosted(self.attendant.tool_context(), invocation)
            result.content = bounded(result.content, spill=False)
            return result
        # A restart would end the very program that is asking.
        sandbox = await self.bench.ready(restart=origin == "model")
        if not tool.shipped:
            sandbox.tell(_tune(self._loaded()))
        if tool.kind == "mcp":
            return await self.bench.servers.call(sandbox, invocation, origin)
        if not tool.shipped:
            sandbox.root.supply(tool, invocation)
        result = await sandbox.call(invocation, origin)
        looks_offline = result.error and OFFLINE.search(result.content[-8000:])
        if looks_offline and (refusal := self.agent.refusal(NETWORK)):
            result.content += f"\n[the sandbox has no network; {refusal.remedy}]"
        return result

    async def _builtin(self, name: str, given: dict[str, Any]) -> Result:
        sandbox = self.bench.sandbox
        if sandbox and name == "loads":
            await sandbox.flush()
        loaded = self._loaded()
        text = builtins.Builtins(
            self.agent.tools,
            self._allowed,
            lambda tool: f"/ctx/tool/{tool.name}",
            loaded,
            msgspec.convert(self.bench.resident, list[WorkerInfo]),
            lambda tool: sandbox.tell(Evict(tool)) if sandbox else None,
        ).run(name, given)
        if name in ("load", "unload", "pin", "unpin"):
            await self._commit(loaded)
        return Result(bounded(text, spill=False))

    async def _commit(self, loaded: LoadedTools) -> None:
        self.attendant.session.save("tools", loaded.choices)
        if sandbox := self.bench.sandbox:
            sandbox.tell(_tune(loaded))
            await sandbox.flush()

    async def _answer(self, ask: SandboxToolRequest) -> Result:
        if ask.typed and self.bench.sandbox:
            await self.bench.sandbox.flush()  # The typed line must be on the screen first.
        origin: Origin = "person" if ask.typed else "program"
        try:
            if ask.words and ask.tool in builtins.BUILTINS:
                ask.input = builtins.parse_words(ask.tool, ask.words)
            elif ask.words:
                ask.input = arguments.parse_input(self._allowed(ask.tool), ask.words)
        except CtxError as error:
            if ask.typed:
                self.bench.screen.result("", Result.of(error))
            return Result.of(error)
        return await self.call(ask.tool, ask.input, cwd=ask.cwd, origin=origin)


def _tune(loaded: LoadedTools) -> Tune:
    config = loaded.config
    return Tune(config["cache_capacity"], config["window_percent"], loaded.pinned)
