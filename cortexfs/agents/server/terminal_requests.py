"""The socket's requests about a session's terminal."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.mounts import Mount, parse_mount
from cortexfs.abi.requests import Op, Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.execution.session_sandbox import select_mount
from cortexfs.agents.server import external_calls, port_forwarding, session_shells, viewers
from cortexfs.agents.sessions import working_directory
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.storage import MemoryFiles
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.terminal.terminal_frames import (
    Attach,
    Forward,
    HostTools,
    Input,
    ReadScreen,
    Resize,
    RunCommand,
    Started,
    StartTerminal,
    Stopped,
    StopTerminal,
    Watch,
)

# The holder that keeps a sandbox running from `start` until `stop`.
_STARTED = "started"


def _granted_mount(agent: AgentDefinition, fields: tuple[str, str, str]) -> Mount:
    if mount := select_mount(parse_mount("\t".join(fields)), agent.sandbox_policy().mounts):
        return mount
    raise CtxError(
        "EACCES",
        f"the mount {' '.join(fields)} neither selects nor narrows a line of {agent.name}'s",
        f"to allow it, add that line to {agent.quoted_path(AgentFile.mount)}",
    )


def _send_for(agent: AgentDefinition, op: StartTerminal) -> Send:
    """Return a send with no input, which sets the session up as the agent's file would."""
    sessions = SessionDirectory.of(agent.instance, agent.name, op.space)
    folder = op.workspace or op.directory
    name = op.session or (sessions.to_send(folder) if folder else "default")
    if not op.session and op.workspace and sessions.session(name).exists():
        # The default session of a folder above the one named is another workspace's.
        same = sessions.session(name).get("workspace") == op.workspace
        name = name if same else sessions.to_send("/")
    elif not op.session and not agent.sandbox_policy().access("mount", "workspace"):
        name = "default" if not sessions.session("default").get("workspace") else name
    send = Send(
        input="",
        session=name,
        scope=op.scope,
        space=op.space,
        env=op.env,
        unattended=isinstance(op, HostTools),
    )
    session = sessions.session(name) if op.scope == "private" else Session(name, MemoryFiles())
    if folder:
        send = working_directory.with_workspace(
            agent, session, send, op.directory or folder, op.workspace
        )
    return send


async def _open_session(runtime: Runtime, op: StartTerminal) -> viewers.SessionTerminal:
    agent = viewers.agent_of(runtime)
    send = _send_for(agent, op)
    conversation = runtime.conversation(send)
    sandbox = conversation.steps.sandbox
    assert sandbox
    if conversation.runs and sandbox.last_used:
        # The run has set the session up, so only check that the request agrees with it.
        working_directory.resolve_workspace(agent, conversation.session, send)
    else:
        async with conversation.turn():
            await conversation.open(send)
    return viewers.SessionTerminal(conversation, sandbox)


async def _host(runtime: Runtime, stream: JsonLineStream, op: HostTools) -> None:
    if op.mounts:
        raise invalid("host takes no mounts", "select them with start, on the same session")
    conversation, _ = await _open_session(runtime, op)
    session = conversation.session
    send = Send(
        input="",
        session=session.name,
        scope=op.scope,
        space=op.space,
        env=op.env,
        workspace=session.get("workspace"),
        unattended=True,
    )
    await external_calls.serve(stream, external_calls.ExternalRuns(runtime, send, stream.peer()))


async def _forward(runtime: Runtime, stream: JsonLineStream, op: Forward) -> None:
    """With no session named, prefer the newest one here whose sandbox is up."""
    live = [terminal for terminal in viewers.matching(runtime, op) if terminal.is_live]
    terminal = live[-1] if live else await _open_session(runtime, op)
    await port_forwarding.serve(stream, terminal, op)


async def _start(runtime: Runtime, stream: JsonLineStream, op: StartTerminal) -> None:
    agent = viewers.agent_of(runtime)
    mounts = [_granted_mount(agent, fields) for fields in op.mounts]
    conversation, sandbox = await _open_session(runtime, op)
    session = conversation.session
    earlier, fresh = sandbox.mounts, not sandbox.is_held_by(_STARTED)
    sandbox.mounts = mounts or earlier
    if fresh:
        runtime.idle_timer.retain()
        sandbox.hold(_STARTED, runtime.idle_timer.release)
    try:
        await sandbox.ready()
    except BaseException:
        sandbox.mounts = earlier
        if fresh:
            sandbox.release(_STARTED)
        raise
    sandbox.open_terminal()
    await stream.send(Started(session.name, session.get("workspace")))


async def _stop(runtime: Runtime, stream: JsonLineStream, op: StopTerminal) -> None:
    """Stop terminals. Their runs are cancelled too, as the next call would restart the sandbox."""
    viewers.agent_of(runtime)
    op, stopped = replace(op, directory=""), []
    for terminal in viewers.matching(runtime, op):
        if terminal.is_live:
            stopped.append(terminal.conversation.session.name)
            runs = list(terminal.conversation.runs.values())
            for run in runs:
                run.scope.cancel()
            for run in runs:
                await run.finished.wait()
            await terminal.sandbox.close_terminal()
    if not op.space:
        stopped += await session_shells.stop(op.session)
    await stream.send(Stopped(list(dict.fromkeys(stopped))))


async def _run(runtime: Runtime, stream: JsonLineStream, op: RunCommand) -> None:
    from cortexfs.agents.server import command_runs  # Most runtimes never need it.

    await command_runs.serve(runtime, stream, op)


async def _not_attached(runtime: Runtime, stream: JsonLineStream, op: Input | Resize) -> None:
    raise invalid("this connection is not attached to a terminal", "send attach first")


HANDLERS: dict[type[Op], Callable[[Runtime, JsonLineStream, Any], Awaitable[None]]] = {
    StartTerminal: _start,
    HostTools: _host,
    RunCommand: _run,
    Forward: _forward,
    StopTerminal: _stop,
    Watch: viewers.watch,
    Attach: viewers.attach,
    ReadScreen: viewers.read_screen,
    Input: _not_attached,
    Resize: _not_attached,
}
