"""The default tools of `ctx mcp serve`: memory, skills, and read-only access to the project.

If the server is started outside a project, it offers the common memory and no files.
"""

import os
from typing import Any

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.paths import within
from cortexfs.abi.policy import Right
from cortexfs.agents.prompt.instructions import WorkspaceInstructions
from cortexfs.host import files
from cortexfs.inbox import mail
from cortexfs.mcp.client.sandbox import no_tools, user_policy
from cortexfs.memory import pack
from cortexfs.sandbox.host_folders import remove_abandoned
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import WORKSPACE, SessionEnvironment, on_host
from cortexfs.service.instance import Instance
from cortexfs.tools import catalog
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.hosted_context import ToolContext, invoke_hosted
from cortexfs.tools.memory_access import scope_of
from cortexfs.tools.output import bounded
from cortexfs.tools.protocol import MEMORY_TOOLS, Result

_OFFERED = (
    *MEMORY_TOOLS,
    *("fs.outline", "fs.map", "fs.refs", "fs.read"),
)


class ClientToolContext(ToolContext):
    """The context in which another coding agent's hosted tools run, under that agent's name.

    The caller is a model, so it cannot accept lessons or change preferences.
    """

    def __init__(self, instance: Instance, workspace: str, name: str) -> None:
        super().__init__(instance, workspace, name, "mcp")
        self.instructions = WorkspaceInstructions(instance, user_policy("read"), workspace)

    def allows(self, right: Right) -> bool:
        """Allow all but shared spaces. Like the user, it reads one only by naming it."""
        return right.kind != "shared"

    def skill(self, name: str, file: str) -> str:
        return self.instructions.read(name, file)

    def brief(self, task: str = "") -> str:
        return pack.pack(scope_of(self), task, pack.BRIEF_TOKENS, brief=True).text


class ProjectTools:
    """Offers the default tools to an MCP client, for as long as `ctx mcp serve` runs.

    Hosted tools run in this process. File tools run in a read-only sandbox that starts on demand.
    """

    def __init__(self, context: ClientToolContext, nursery: trio.Nursery) -> None:
        self.context = context
        self._nursery = nursery
        self._sandbox: Sandbox | None = None
        self._lock = trio.Lock()
        mailbox = f"{scope_of(context).store}/message/{context.agent}"
        with files.open_or_create_folder(f"{mailbox}/{mail.CODING_AGENT_MARK}"):
            pass  # Creating the folder makes this name a valid recipient of messages.
        remove_abandoned(context.instance, user_policy().agent)

    def tools(self) -> list[ToolObject]:
        found = (catalog.find([f"{self.context.instance.root}/tool"], n) for n in _OFFERED)
        return [tool for tool in found if tool and tool.shipped]

    def addendum(self, tool: str) -> str:
        """Return extra text for a tool's description: the list of skills, for `skill.read`."""
        listing = self.context.instructions.listing() if tool == "skill.read" else ""
        return listing.replace("skill.read", "this", 1)

    async def _running_sandbox(self) -> Sandbox:
        async with self._lock:
            if not self._sandbox or self._sandbox.stopping:
                environment = SessionEnvironment(self.context.workspace)
                sandbox = Sandbox(self.context.instance, user_policy("read"), environment, no_tools)
                await self._nursery.start(sandbox.run, {})
                self._sandbox = sandbox
            return self._sandbox

    def _check_inside(self, arguments: dict[str, Any]) -> None:
        """Give a clear error for a path outside the project. The sandbox is what enforces this."""
        if not (workspace := self.context.workspace):
            remedy = "start the coding agent in one, or give ctx mcp serve --workspace DIR"
            raise CtxError("EACCES", "this server was not started in a project", remedy)
        for path in (arguments.get("path"), arguments.get("used_by")):
            if isinstance(path, str) and "\0" not in path:
                host_path = os.path.join(workspace, on_host(path, workspace))
                if not within(os.path.realpath(host_path), workspace):
                    raise CtxError("EACCES", f"{path} is outside the project {workspace}")

    async def call(self, tool: ToolObject, arguments: dict[str, Any]) -> Result:
        invocation = tool.invocation(arguments, WORKSPACE)
        if tool.kind == "core":
            self._check_inside(arguments)
            return await (await self._running_sandbox()).call(invocation)
        result = await invoke_hosted(self.context, invocation)
        result.content = bounded(result.content, spill=False)
        return result
