"""What `ctx mcp serve` offers by default: memory, skills, and the project, read-only."""

import os
from typing import Any

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.mounts import within
from cortexfs.abi.policy import Right
from cortexfs.agents.prompt.instructions import WorkspaceInstructions
from cortexfs.host import files
from cortexfs.inbox import messages
from cortexfs.mcp.client.sandbox import no_tools, user_policy
from cortexfs.memory import pack
from cortexfs.sandbox.process import Sandbox, remove_abandoned
from cortexfs.sandbox.spec import WORKSPACE, SessionEnvironment, on_host
from cortexfs.service.instance import Instance
from cortexfs.tools import catalog
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.hosted_context import ToolContext, invoke_hosted
from cortexfs.tools.memory_access import scope_of
from cortexfs.tools.output import bounded
from cortexfs.tools.protocol import Result

_OFFERED = (
    *("memory.search", "memory.read", "memory.add", "handoff.read", "handoff.write"),
    *("lesson.propose", "msg.send", "msg.read", "skill.read"),
    *("fs.outline", "fs.map", "fs.refs", "fs.read"),
)


class ClientToolContext(ToolContext):
    """A model's, so it accepts no lesson and changes no preference. It acts under a name."""

    def __init__(self, instance: Instance, workspace: str, name: str) -> None:
        super().__init__(instance, workspace, name, "mcp")
        self.guidance = WorkspaceInstructions(instance, user_policy("read"), workspace)

    def allows(self, right: Right) -> bool:
        """Like a person, it reads a shared space only by naming it."""
        return right.kind != "shared"

    def skill(self, name: str, file: str) -> str:
        return self.guidance.read(name, file)

    def brief(self, task: str = "") -> str:
        return pack.pack(scope_of(self), task, pack.BRIEF_TOKENS, brief=True).text


class ProjectTools:
    def __init__(self, context: ClientToolContext, nursery: trio.Nursery) -> None:
        self.context = context
        self._nursery = nursery
        self._sandbox: Sandbox | None = None
        self._turn = trio.Lock()
        with files.opened(f"{scope_of(context).store}/message/{context.agent}/{messages.HARNESS}"):
            pass  # From now on a message can be addressed to it.
        remove_abandoned(context.instance, user_policy().agent)

    def tools(self) -> list[ToolObject]:
        found = (catalog.find([f"{self.context.instance.root}/tool"], n) for n in _OFFERED)
        return [tool for tool in found if tool and tool.shipped]

    def addendum(self, tool: str) -> str:
        listing = self.context.guidance.listing() if tool == "skill.read" else ""
        return listing.replace("skill.read", "this", 1)

    async def _ready(self) -> Sandbox:
        async with self._turn:
            if not self._sandbox or self._sandbox.stopping:
                setting = SessionEnvironment(self.context.workspace)
                sandbox = Sandbox(self.context.instance, user_policy("read"), setting, no_tools)
                await self._nursery.start(sandbox.run, {})
                self._sandbox = sandbox
            return self._sandbox

    def _check_inside(self, given: dict[str, Any]) -> None:
        """For a plain answer. What keeps the tools inside is their sandbox."""
        if not (top := self.context.workspace):
            remedy = "start the harness in one, or give ctx mcp serve --workspace DIR"
            raise CtxError("EACCES", "this server was not started in a project", remedy)
        for path in (given.get("path"), given.get("used_by")):
            if isinstance(path, str) and "\0" not in path:
                own = os.path.join(top, on_host(path, top))
                if not within(os.path.realpath(own), top):
                    raise CtxError("EACCES", f"{path} lies outside the project {top}")

    async def call(self, tool: ToolObject, given: dict[str, Any]) -> Result:
        invocation = tool.invocation(given, WORKSPACE)
        if tool.kind == "core":
            self._check_inside(given)
            return await (await self._ready()).call(invocation)
        result = await invoke_hosted(self.context, invocation)
        result.content = bounded(result.content, spill=False)
        return result
