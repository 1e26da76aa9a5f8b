"""What happens before any tool runs. Each check wraps an executor and is itself one."""

from collections.abc import Awaitable, Callable
from typing import Any

from cortexfs.abi.policy import Right
from cortexfs.agents.execution.executors import Executor, PendingCall
from cortexfs.tools.protocol import Result

# Takes a tool's name, its input and the call's id, and raises unless the user agrees.
Approver = Callable[[str, dict[str, Any], str], Awaitable[None]]


def _require_right(call: PendingCall) -> None:
    call.permissions.require(Right("tool", call.tool.name, "execute"), call.tool)


def with_policy(inner: Executor) -> Executor:
    """Refuse a tool that the agent may not run."""

    async def run(call: PendingCall) -> Result:
        _require_right(call)
        return await inner(call)

    return run


def with_approval(approve: Approver, inner: Executor) -> Executor:
    """Ask the user about a tool that the agent's `approval` file lists."""

    async def run(call: PendingCall) -> Result:
        if call.permissions.needs_approval(call.tool.name):
            await approve(call.tool.name, call.input, call.id)
            # The user may have taken minutes, and may have edited the policy meanwhile.
            call.permissions = call.permissions.agent.permissions()
            _require_right(call)
        return await inner(call)

    return run


def with_checkpoint(before_change: Callable[[], Awaitable[None]], inner: Executor) -> Executor:
    """Await `before_change` ahead of a tool that may write."""

    async def run(call: PendingCall) -> Result:
        if not call.tool.has("readonly"):
            await before_change()
        return await inner(call)

    return run
