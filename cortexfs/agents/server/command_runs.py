"""Serve the `run` request, with which `ctx run` has a command run in an agent's sandbox."""

import os
import socket
import struct
from collections.abc import Sequence

import trio

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Done, Error, Event, Notice, Usage
from cortexfs.abi.policy import Right
from cortexfs.abi.requests import Op, Send, parse_request
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.execution.command_sandbox import CommandProcess, CommandReport
from cortexfs.agents.programs.command_work import CommandWork
from cortexfs.agents.programs.known_programs import known_program
from cortexfs.agents.programs.masked_command import masked_command
from cortexfs.agents.programs.program_run import OutputSink
from cortexfs.agents.server import viewers
from cortexfs.agents.sessions import isolation, working_directory
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.agents.sessions.run_records import Spending
from cortexfs.host.identity import Identity
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.terminal.command_host import TO_BACKGROUND, TO_FOREGROUND, CommandSpec
from cortexfs.terminal.terminal_frames import (
    Began,
    CommandOutput,
    CommandSignal,
    CommandSuspended,
    Exited,
    RunCommand,
    Spent,
    ToForeground,
)

_SHAPES: dict[str, type[Op]] = {
    "signal": CommandSignal,
    "foreground": ToForeground,
    "output": CommandOutput,
}
# With a user at the terminal, an editor or a pager has someone to answer it.
_PROMPTS = ("EDITOR", "VISUAL", "GIT_EDITOR", "PAGER", "GIT_PAGER", "MANPAGER")
_LAST_OUTPUT_SECONDS = 1


def _spec(op: RunCommand) -> CommandSpec:
    if not (op.command and op.command[0]) or any(b"\0" in word for word in op.command):
        raise invalid("the command is empty, or holds a NUL")
    if "stdout" in op.streams[:2]:
        raise invalid("only standard error can share the pipe of standard output")
    is_prompted = op.streams[0] == "terminal" and not known_program(op.command[0])
    return CommandSpec(
        words=op.command,
        cwd="",
        umask=op.umask,
        variables={**dict.fromkeys(_PROMPTS if is_prompted else ()), **op.variables},
        files={},
        json_defaults={},
        streams=list(op.streams),
        modes=op.modes[:64],
        size=op.size[:8],
        is_foreground=op.is_foreground,
    )


class _ConnectedCaller:
    """One `ctx run`, for as long as its connection lasts."""

    def __init__(self, stream: JsonLineStream) -> None:
        self._stream = stream
        self._sending = trio.StrictFIFOLock()
        self._process: CommandProcess | None = None
        self._show: OutputSink = lambda text: None
        self._has_all_output = trio.Event()
        self._spent = Spending()

    async def _send(self, *values: object) -> None:
        async with self._sending:
            await self._stream.send_all(values)

    async def attend(self, process: CommandProcess, show: OutputSink) -> CommandReport:
        self._process, self._show = process, show
        assert isinstance(self._stream.transport, trio.SocketStream)
        fds = struct.pack(f"{len(process.fds)}i", *process.fds)
        try:
            async with self._sending:
                rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fds)]
                await self._stream.transport.socket.sendmsg([b"\n"], rights)
            while process.fds:
                os.close(process.fds.pop())
            await self._send(Began())
            while (report := await process.next_report()).is_stopped:
                await self._send(CommandSuspended(report.signal))
            await self._send(Exited(report.status, report.signal))
            with trio.move_on_after(_LAST_OUTPUT_SECONDS):
                await self._has_all_output.wait()
        except (ConnectionError, *DISCONNECTED):
            await trio.sleep_forever()  # The client has left, so `serve` is cancelling the run.
        finally:
            self._process, self._show = None, lambda text: None
        return report

    async def listen(self) -> None:
        """Take the client's requests until it leaves."""
        while line := await self._stream.line():
            request = parse_request(line, _SHAPES)
            if isinstance(request, CommandOutput):
                self._show(request.text)
                if request.is_last:
                    self._has_all_output.set()
            elif self._process and isinstance(request, CommandSignal):
                await self._process.signal(request.number)
            elif self._process and isinstance(request, ToForeground):
                await self._process.signal(TO_FOREGROUND if request.is_on else TO_BACKGROUND)

    async def report(self, events: Sequence[Event]) -> None:
        """Send the events that the client shows, and before the last, what the run has spent."""
        spent = self._spent
        for event in events:
            if isinstance(event, Usage):
                spent.add_call(event)
            elif isinstance(event, Done) and spent.steps:
                text = f"{spent.steps} model call{'s' if spent.steps > 1 else ''}"
                if spent.tokens is not None:
                    text += f", {spent.shown('tokens')} tokens"
                await self._send(
                    Spent(text + ("" if spent.cost is None else f", cost {spent.shown('cost')}"))
                )
            if isinstance(event, Notice | Error | Done):
                await self._send(event)


def _authorize(agent: AgentDefinition, caller: Identity) -> None:
    """A command is a shell. So one who cannot edit the agent gets none that its policy lacks."""
    if not caller.has_permission(os.stat(agent.folder), os.W_OK):
        permissions = agent.permissions()
        permissions.require(Right("tool", "shell.exec", "execute"))
        if permissions.needs_approval("shell.exec"):
            cause = f"the commands of {agent.name} need approval, which `ctx run` cannot ask for"
            raise CtxError(
                "EACCES", cause, f"make your own: ctx agent new NAME --from {agent.name}"
            )


def _send_for(agent: AgentDefinition, op: RunCommand) -> Send:
    program = known_program(op.command[0])
    own_settings = program.home_variables if program else ()
    send = Send(
        input=masked_command(op.command),
        session=op.session or fresh_name(),
        env={name: value for name, value in op.env.items() if name not in own_settings},
        unattended=not op.session,
        **op.chosen(),
    )
    session = SessionDirectory.of(agent.instance, agent.name).session(send.session)
    return working_directory.with_workspace(agent, session, send, op.directory, op.workspace)


async def serve(runtime: Runtime, stream: JsonLineStream, op: RunCommand) -> None:
    """Run the command as a run of its session. If the client leaves, the run is cancelled."""
    agent, caller = viewers.agent_of(runtime), _ConnectedCaller(stream)
    work = CommandWork(_spec(op), caller.attend, has_own_login=op.own_login)
    _authorize(agent, stream.peer())
    send = _send_for(agent, op)
    session = runtime.conversation(send).session
    if op.session and (text := isolation.new_session_notice(agent, session, send)):
        await caller.report([Notice(text, is_warning=True)])
    run = runtime.submit(send, work, stream.peer())
    try:
        if len(runtime.conversation(send).runs) > 1:
            await caller.report([Notice(f"waiting for the run in {send.session}", is_warning=True)])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run.follow, caller.report)
            await caller.listen()
            nursery.cancel_scope.cancel()
    except* DISCONNECTED:
        pass
    finally:
        run.scope.cancel()
    await stream.aclose()
