"""The socket's requests about a session's terminal."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.mounts import Mount, parse_mount
from cortexfs.abi.requests import Op, Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution.session_sandbox import narrowed
from cortexfs.agents.server import external_calls, viewers
from cortexfs.agents.sessions import workspace
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.storage import MemoryFiles
from cortexfs.terminal.frames import (
    Attach,
    HostTools,
    Input,
    Resize,
    Started,
    StartTerminal,
    Stopped,
    StopTerminal,
    Watch,
)

if TYPE_CHECKING:
    from cortexfs.agents.server.connection import Connection

_STARTED = "started"


def _selected(agent: AgentDefinition, fields: tuple[str, str, str]) -> Mount:
    if mount := narrowed(parse_mount("\t".join(fields)), agent.sandbox_policy().mounts):
        return mount
    raise CtxError(
        "EACCES",
        f"the mount {' '.join(fields)} neither selects nor narrows a line of {agent.name}'s",
        f"to allow it, add that line to {agent.quoted(AgentFile.mount)}",
    )


def _aimed(agent: AgentDefinition, op: StartTerminal) -> Send:
    """A send with no input, which places the session as the agent's file would."""
    sessions = SessionDirectory.of(agent.instance, agent.name, op.space)
    place = op.workspace or op.directory
    name = op.session or (sessions.to_send(place) if place else "default")
    if not op.session and op.workspace and sessions.session(name).exists():
        # The default session of a folder above the one named is another workspace's.
        same = sessions.session(name).get("workspace") == op.workspace
        name = name if same else sessions.to_send("/")
    elif not op.session and not agent.sandbox_policy().access("mount", "workspace"):
        name = "default" if not sessions.session("default").get("workspace") else name
    send = Send(input="", session=name, scope=op.scope, space=op.space, env=op.env)
    session = sessions.session(name) if op.scope == "private" else Session(name, MemoryFiles())
    if place:
        workspace.fill_workspace(agent, session, send, op.directory or place, op.workspace)
    return send


async def _placed(connection: "Connection", op: StartTerminal) -> viewers.Found:
    agent = viewers.agent_of(connection.runtime)
    send = _aimed(agent, op)
    send.unattended = isinstance(op, HostTools)
    conversation = connection.runtime.conversation(send)
    assert conversation.tools
    bench = conversation.tools.bench
    if conversation.runs and bench.placed:
        # The run has placed it; this only checks.
        workspace.resolve_workspace(agent, conversation.session, send)
    else:
        async with conversation.turn():
            await conversation.open(send)
    return conversation, bench


async def _host(connection: "Connection", op: HostTools) -> None:
    if op.mounts:
        raise invalid("host takes no mounts", "select them with start, on the same session")
    await external_calls.serve(connection.stream, *await _placed(connection, op))


async def _start(connection: "Connection", op: StartTerminal) -> None:
    runtime, agent = connection.runtime, viewers.agent_of(connection.runtime)
    mounts = [_selected(agent, fields) for fields in op.mounts]
    conversation, bench = await _placed(connection, op)
    session = conversation.session
    earlier, fresh = bench.mounts, not bench.holds(_STARTED)
    bench.mounts = mounts or earlier
    if fresh:
        runtime.idle_timer.retain()
        bench.hold(_STARTED, runtime.idle_timer.release)
    try:
        await bench.ready()
    except BaseException:
        bench.mounts = earlier
        if fresh:
            bench.release(_STARTED)
        raise
    bench.open()
    await connection.stream.send(Started(session.name, session.get("workspace")))


async def _stop(connection: "Connection", op: StopTerminal) -> None:
    """Its runs are cancelled too, as their next call would bring the sandbox back."""
    viewers.agent_of(connection.runtime)
    op.directory, stopped = "", []
    for conversation, bench in viewers.matching(connection.runtime, op):
        if viewers.is_live(conversation, bench):
            stopped.append(conversation.session.name)
            runs = list(conversation.runs.values())
            for run in runs:
                run.scope.cancel()
            for run in runs:
                await run.finished.wait()
            await bench.dismiss()
    await connection.stream.send(Stopped(stopped))


async def _not_attached(connection: "Connection", op: Input | Resize) -> None:
    raise invalid("this connection is not attached to a terminal", "send attach first")


OPS: dict[type[Op], Callable[[Any, Any], Awaitable[None]]] = {
    StartTerminal: _start,
    HostTools: _host,
    StopTerminal: _stop,
    Watch: viewers.watch,
    Attach: viewers.attach,
    Input: _not_attached,
    Resize: _not_attached,
}
