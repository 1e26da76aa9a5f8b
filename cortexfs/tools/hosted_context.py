"""The context that a hosted tool gets from the process that runs it.

A hosted tool runs outside the sandbox: in the runtime for an agent, or in the user's own command.
It takes a `ToolContext` as its first, positional-only parameter, and checks its rights with it.
"""

import importlib
import inspect
from typing import Any

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.policy import Right
from cortexfs.service.instance import Instance
from cortexfs.tools.loaded import default_config, save_config
from cortexfs.tools.protocol import Invocation, Result


class ToolContext:
    """The context of the user's own call, which no policy limits. It is made for one call.

    The runtime uses a subclass for an agent's call.
    """

    def __init__(self, instance: Instance, workspace: str, agent: str = "", session: str = ""):
        self.instance = instance
        self.workspace = workspace
        """Its path on the host, or "" if there is none."""
        self.copy = ""
        """The id of the caller's private copy. With one, the real tree must not be written."""
        self.agent = agent
        self.session = session

    def allows(self, right: Right) -> bool:
        return True

    def require(self, right: Right) -> None:
        """Raise the explained refusal unless the right is held."""

    def job_fields(self) -> dict[str, Any]:
        """Return where a job that is added now will run, and with which toolchains."""
        from cortexfs.inbox import jobs

        return jobs.current_location()

    async def configure_tools(self, changes: dict[str, int]) -> dict[str, int]:
        """Change the tool shell's settings, and return all of them."""
        if changes:
            save_config(self.instance, changes)
        return default_config(self.instance)

    def notify(self, text: str) -> None:
        """Show a line to whoever follows the run."""
        raise _agents_only()

    async def ask_user(self, question: str) -> str:
        """Return the user's answer, or "" if there is none."""
        raise _agents_only()

    def skill(self, name: str, file: str) -> str:
        raise _agents_only()

    async def call_agent(self, name: str, task: str, session: str) -> str:
        raise _agents_only()

    def create_agent(self, name: str, system: str, rights: list[str], mounts: list[str]) -> None:
        raise _agents_only()


def _agents_only() -> CtxError:
    return CtxError("EACCES", "this tool works only during an agent's run")


async def invoke_hosted(context: ToolContext, invocation: Invocation) -> Result:
    """Run a shipped tool of kind `runtime`. One that is not async runs in a thread."""
    # pydantic is slow to import, and most runs never need it outside their sandbox.
    from cortexfs.tools.function import as_error, as_text, tools_in

    try:
        module = importlib.import_module(f"cortexfs.tools.hosted.{invocation.code}")
        tool = tools_in(module)[invocation.tool]
        arguments = tool.arguments(invocation.input)
        value: Any
        if inspect.iscoroutinefunction(tool.function):
            value = await tool(context, **arguments)
        else:
            value = await trio.to_thread.run_sync(lambda: tool(context, **arguments))
        return Result(as_text(value))
    except Exception as error:
        return Result.of(as_error(error))
