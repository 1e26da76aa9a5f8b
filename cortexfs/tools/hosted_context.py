"""What a tool that carries authority may ask of whoever hosts it.

Such a tool runs outside the sandbox: in the runtime for an agent, or in a person's own command.
It gets one of these as its positional-only first parameter.
"""

import importlib
import inspect
from typing import Any

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.policy import Right
from cortexfs.service.instance import Instance
from cortexfs.tools.protocol import Invocation, Result


class ToolContext:
    """A person's, which policy does not bound. The runtime overrides it for an agent."""

    def __init__(self, instance: Instance, workspace: str, agent: str = "", session: str = ""):
        self.instance = instance
        self.workspace = workspace
        """On the host; empty if there is none."""
        self.agent = agent
        self.session = session

    def allows(self, right: Right) -> bool:
        return True

    def require(self, right: Right) -> None:
        """Raise the explained refusal unless the right is held."""

    def job_setting(self) -> dict[str, Any]:
        """Where a job that is added now will run, and with which toolchains."""
        from cortexfs.inbox import jobs

        return jobs.here()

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
