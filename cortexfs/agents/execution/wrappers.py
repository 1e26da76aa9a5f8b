"""What happens before any tool runs. Each check wraps an executor and is itself one."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import msgspec

from cortexfs.abi.paths import within
from cortexfs.abi.policy import Right
from cortexfs.agents.execution.executors import Executor, PendingCall
from cortexfs.sandbox.spec import WORKSPACE, on_host
from cortexfs.tools.protocol import SHELLS, Result

# Takes a tool's name, its input and the call's id, and raises unless the user agrees.
Approver = Callable[[str, dict[str, Any], str], Awaitable[None]]


class WritingCall(msgspec.Struct):
    """What is known about a call that may write."""

    wrote: str = ""
    """Set when it ends, if it wrote only the file at this path in the sandbox."""
    is_delegating: bool = False


Changing = Callable[[WritingCall], AbstractAsyncContextManager[None]]


def _require_right(call: PendingCall) -> None:
    call.permissions.require(Right("tool", call.tool.name, "execute"), call.tool)


def with_policy(inner: Executor) -> Executor:
    """Refuse a tool that the agent may not run."""

    async def run(call: PendingCall) -> Result:
        _require_right(call)
        return await inner(call)

    return run


def with_approval(approve: Approver, inner: Executor) -> Executor:
    """Ask the user about a tool that an `approval` list names, or about such a command."""

    async def run(call: PendingCall) -> Result:
        texts = call.input.values() if call.tool.name in SHELLS else ()
        if call.permissions.needs_approval(call.tool.name) or any(
            call.permissions.command_needs_approval(text) for text in texts if isinstance(text, str)
        ):
            await approve(call.tool.name, call.input, call.id)
            # The user may have taken minutes, and may have edited the policy meanwhile.
            call.permissions = call.permissions.agent.permissions()
            _require_right(call)
        return await inner(call)

    return run


def with_checkpoint(changing: Changing, inner: Executor) -> Executor:
    """Run a tool that may write inside the context that `changing` gives."""

    async def run(call: PendingCall) -> Result:
        if call.tool.has("readonly"):
            return await inner(call)
        writing = WritingCall(is_delegating=call.tool.name == "agent.call")
        async with changing(writing):
            result = await inner(call)
            if call.is_edit and result.file:
                writing.wrote = result.file.path
            return result

    return run


def with_seen_files(
    seen: dict[str, str], workspace: Callable[[], str], inner: Executor
) -> Executor:
    """Keep in `seen` the version of each file that the model saw, for the tools that overwrite."""

    async def run(call: PendingCall) -> Result:
        if call.origin != "model" or call.tool.kind != "core":
            return await inner(call)
        top = workspace()
        if call.is_edit:
            # The model may read a file by one of the workspace's two paths, and write by the other.
            inside = (path for path in seen if top and within(path, top))
            call.seen = seen | {WORKSPACE + path[len(top) :]: seen[path] for path in inside}
        result = await inner(call)
        if result.file and result.file.stamp:
            seen[on_host(result.file.path, top)] = result.file.stamp
        return result

    return run
