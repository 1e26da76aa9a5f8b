"""Serve `ctx task shell`: a command that sees what a session sees, and is not one of its runs.

It gets a sandbox of its own, so that it and a run can each start and end without the other. Both
show the same workspace or private copy. Nothing is written to the session.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Done, Error, Notice
from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution import grants
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.working_directory import resolve_workspace
from cortexfs.service.activation import report
from cortexfs.terminal.command_spec import CommandSpec
from cortexfs.tools.protocol import Result, SandboxToolRequest

if TYPE_CHECKING:  # Every runtime loads this module, and most never need that one.
    from cortexfs.agents.server.command_callers import ConnectedCaller

_POLICY_SECONDS = 0.25
# The sandboxes of this runtime's shells, each with its session's name.
_OPEN: dict[SessionSandbox, str] = {}


async def stop(session: str) -> list[str]:
    """End the shells of a session or, with "", of all. Returns the sessions that had one."""
    chosen = {sandbox: name for sandbox, name in _OPEN.items() if session in ("", name)}
    for sandbox in chosen:
        await sandbox.stop("the terminal was stopped")
    return list(chosen.values())


async def _refuse_tools(request: SandboxToolRequest) -> Result:
    """A tool call would be the agent's, and so a part of whatever run is going on."""
    if request.hook:
        return Result("")
    return Result("this shell cannot call the agent's tools; use `ctx run -s SESSION`", "EACCES")


async def _enforce_policy(sandbox: SessionSandbox) -> None:
    while True:
        await trio.sleep(_POLICY_SECONDS)
        sandbox.enforce_policy()


async def _run(
    agent: AgentDefinition,
    session: Session,
    send: Send,
    spec: CommandSpec,
    caller: "ConnectedCaller",
) -> None:
    def show(text: str) -> None:
        process.output = (process.output + text)[-8000:]

    environment, cwd = resolve_workspace(agent, session, send)
    async with trio.open_nursery() as nursery:
        sandbox = SessionSandbox(agent, nursery, _refuse_tools, lambda: None, lambda text: None)
        sandbox.environment, sandbox.cwd = environment, cwd
        sandbox.network.variables = environment.variables
        nursery.start_soon(_enforce_policy, sandbox)
        _OPEN[sandbox] = session.name
        try:
            async with sandbox.for_command() as box, box.command({**spec, "cwd": cwd}) as process:
                await caller.attend(process, show)
        finally:
            del _OPEN[sandbox]
        nursery.cancel_scope.cancel()
    await caller.report([Notice(note, is_warning=True) for note in sandbox.notes.take()])


async def serve(
    agent: AgentDefinition,
    session: Session,
    send: Send,
    spec: CommandSpec,
    caller: "ConnectedCaller",
) -> None:
    """Run the command until it ends or its caller leaves. `agent` must not be a run's own."""

    async def perform() -> None:
        try:
            with grants.for_run(agent, session, send):
                await _run(agent, session, send, spec, caller)
        except Exception as error:
            await caller.send(Error.of(report(error)))
        else:
            await caller.send(Done("ok"))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(perform)
        with suppress(CtxError):
            await caller.serve()
        nursery.cancel_scope.cancel()
