"""The one interface that every tool runs through, and an executor for each kind of tool.

To add a kind of tool, write an executor here and list it in `by_kind`. Policy, approval and
checkpoints are wrappers around all of them, in `wrappers`.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from cortexfs.agents.definition import Permissions
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.mcp.client.session_servers import server_key
from cortexfs.sandbox.process import Sandbox
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.hosted_context import ToolContext, invoke_hosted
from cortexfs.tools.loaded import LoadedTools
from cortexfs.tools.output import bounded
from cortexfs.tools.protocol import EDITORS, Invocation, Origin, Result


class PendingCall(msgspec.Struct):
    """A call whose tool has been found, on its way through the checks to an executor."""

    tool: ToolObject
    input: dict[str, Any]
    id: str
    cwd: str
    origin: Origin
    permissions: Permissions
    seen: dict[str, str] = {}

    def invocation(self) -> Invocation:
        invocation = self.tool.invocation(self.input, self.cwd)
        invocation.seen = self.seen
        return invocation

    @property
    def is_edit(self) -> bool:
        return self.tool.name in EDITORS and self.tool.kind == "core"


# An executor runs a call. It may raise CtxError, which the model then gets as a failed result.
Executor = Callable[[PendingCall], Awaitable[Result]]


def by_kind(
    sandbox: SessionSandbox,
    loaded: Callable[[], LoadedTools],
    context: Callable[[str], ToolContext],
) -> Executor:
    """Return an executor that picks another by the first word of the tool's `entry` file."""
    executors: dict[str, Executor] = {
        "core": partial(_run_core, sandbox),
        "exec": partial(_run_program, sandbox),
        "python": partial(_run_python, sandbox, loaded),
        "mcp": partial(_run_mcp, sandbox, loaded),
        "runtime": partial(_run_hosted, context),
    }
    return lambda call: executors[call.tool.kind](call)


async def _started(sandbox: SessionSandbox, call: PendingCall) -> Sandbox:
    # For a call that comes from inside the sandbox, a restart would end the caller.
    return await sandbox.ready(restart=call.origin == "model")


async def _run_core(sandbox: SessionSandbox, call: PendingCall) -> Result:
    """Run a shipped tool in the sandbox, which has our code already."""
    return await (await _started(sandbox, call)).call(call.invocation(), call.origin)


async def _run_program(sandbox: SessionSandbox, call: PendingCall) -> Result:
    """Copy a user's executable into the sandbox, and run it there."""
    process = await _started(sandbox, call)
    return await process.call(process.code.copy(call.tool, call.invocation()), call.origin)


async def _run_python(
    sandbox: SessionSandbox, loaded: Callable[[], LoadedTools], call: PendingCall
) -> Result:
    """Copy a user's `@tool` function into the sandbox, and run it in a resident worker."""
    process = await _started(sandbox, call)
    invocation = process.code.copy(call.tool, call.invocation())
    with sandbox.workers.using(call.tool.name, loaded()):
        return await process.call(invocation, call.origin)


async def _run_mcp(
    sandbox: SessionSandbox, loaded: Callable[[], LoadedTools], call: PendingCall
) -> Result:
    """Call an MCP server, which runs in a sandbox of its own."""
    process = await _started(sandbox, call)
    with sandbox.workers.using(server_key(call.tool.name), loaded()):
        return await sandbox.servers.call(process, call.invocation())


async def _run_hosted(context: Callable[[str], ToolContext], call: PendingCall) -> Result:
    """Run a shipped tool in this process, where it can reach memory and other agents."""
    result = await invoke_hosted(context(call.id), call.invocation())
    result.content = bounded(result.content, spill=False)
    return result
