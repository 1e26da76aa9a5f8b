"""Serve the `run` request, with which `ctx run` has a command run in an agent's sandbox."""

import glob
import os
import shlex
import struct

import trio

from cortexfs.abi.errors import invalid
from cortexfs.abi.events import Notice
from cortexfs.abi.paths import within
from cortexfs.abi.requests import Send
from cortexfs.abi.session_layout import sessions_folder
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.programs import own_login
from cortexfs.agents.programs.command_work import CommandWork
from cortexfs.agents.programs.known_programs import known_program
from cortexfs.agents.programs.masked_command import masked_command
from cortexfs.agents.server import session_shells, viewers
from cortexfs.agents.server.command_callers import ConnectedCaller, InteractiveCaller
from cortexfs.agents.server.interactive_runs import InteractiveProgram
from cortexfs.agents.sessions import isolation, working_directory
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.agents.sessions.session import Session
from cortexfs.copies import summary
from cortexfs.sandbox.workspace_paths import check_present
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.terminal.command_spec import CommandSpec
from cortexfs.terminal.lazy_screen import Size
from cortexfs.terminal.program_terminal import TerminalView
from cortexfs.terminal.terminal_frames import RunCommand

# With a user at the terminal, an editor or a pager has someone to answer it.
_PROMPTS = ("EDITOR", "VISUAL", "GIT_EDITOR", "PAGER", "GIT_PAGER", "MANPAGER")


def _spec(op: RunCommand) -> CommandSpec:
    if not (op.command and op.command[0]) or any(b"\0" in word for word in op.command):
        raise invalid("the command is empty, or holds a NUL")
    if "stdout" in op.streams[:2]:
        raise invalid("only standard error can share the pipe of standard output")
    is_prompted = op.streams[0] == "terminal" and not known_program(op.command[0])
    variables = {**dict.fromkeys(_PROMPTS if is_prompted else ()), **op.variables}
    if op.detach and variables.get("TERM") in (None, "", "dumb"):
        variables["TERM"] = "xterm-256color"
    return CommandSpec(
        words=op.command,
        cwd="",
        umask=op.umask,
        variables=variables,
        files={},
        json_defaults={},
        streams=list(op.streams),
        modes=op.modes[:64],
        size=op.size[:8],
        is_foreground=op.is_foreground,
        confirms_start=op.detach,
    )


def _check_project(session: Session, op: RunCommand) -> None:
    """Refuse another project's session, since the command's paths were meant for this one."""
    if top := session.get("workspace"):
        check_present(top)
        if not op.workspace and not within(op.directory, top):
            remedy = f"name a new session, or to run there, add --workspace {shlex.quote(top)}"
            raise invalid(f"the session {session.name} belongs to {top}", remedy)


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
    if op.session:
        _check_project(session, op)
    return working_directory.with_workspace(agent, session, send, op.directory, op.workspace)


def _size(op: RunCommand) -> Size:
    rows, columns = struct.unpack_from("2H", op.size.ljust(4, b"\0"))
    return min(rows, 9999) or 24, min(columns, 9999) or 80


def _task_name(agent: AgentDefinition, op: RunCommand, session: str) -> str:
    """Return the session's name, after the agent's if another agent has such a session."""
    if op.session:
        pattern = f"{sessions_folder('*')}/{session}"
        found = glob.glob(pattern, root_dir=agent.instance.home())
        if set(found) - {f"{sessions_folder(agent.name)}/{session}"}:
            return f"{agent.name}/{session}"
    return session


async def _serve_shell(agent: AgentDefinition, stream: JsonLineStream, op: RunCommand) -> None:
    agent = AgentDefinition.named(agent.instance, agent.name)  # With no grants of a run's.
    session = SessionDirectory.of(agent.instance, agent.name).existing(op.session)
    send = Send(input="", session=op.session, env=op.env)
    send = working_directory.with_workspace(agent, session, send, op.directory)
    if copy := session.settings().copy:
        summary.note_shell(agent.instance, copy)
    await session_shells.serve(agent, session, send, _spec(op), ConnectedCaller(stream))


async def _serve_run(
    runtime: Runtime, agent: AgentDefinition, stream: JsonLineStream, op: RunCommand
) -> None:
    spec, program, caller = _spec(op), None, ConnectedCaller(stream)
    send = _send_for(agent, op)
    conversation = runtime.conversation(send)
    session, sandbox = conversation.session, conversation.steps.sandbox
    if sandbox and op.streams[:2] == ("terminal", "terminal"):
        task = _task_name(agent, op, send.session)
        program = InteractiveProgram(task, _size(op), sandbox.scrollback)
        program.terminal.save_image = sandbox.save_pasted
        view = None if op.detach else TerminalView(_size(op), is_caller=True)
        caller = InteractiveCaller(stream, program, view)
    if op.session and (text := isolation.new_session_notice(agent, session, send)):
        await caller.report([Notice(text, is_warning=True)])
    known = known_program(op.command[0])
    may_edit = op.own_login and stream.peer().has_permission(os.stat(agent.folder), os.W_OK)
    if known and may_edit and (text := own_login.remember(agent, known)):
        await caller.report([Notice(text, is_warning=True)])
    work = CommandWork(spec, caller.attend, has_own_login=op.own_login)
    work.has_fresh_session = not op.session
    run = runtime.submit(send, work, stream.peer())
    if program:
        run.is_attended = not op.detach
        program.belong_to(run, runtime.nursery)
    try:
        if len(conversation.runs) > 1:
            await caller.report([Notice(f"waiting for the run in {send.session}", is_warning=True)])
            if op.detach and isinstance(caller, InteractiveCaller):
                await caller.let_go()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run.follow, caller.report)
            await caller.serve()
            nursery.cancel_scope.cancel()
    finally:
        if not caller.goes_on:
            run.scope.cancel()


async def serve(runtime: Runtime, stream: JsonLineStream, op: RunCommand) -> None:
    """Run the command. If the client leaves, only an interactive program goes on."""
    agent = viewers.agent_of(runtime)
    agent.require_shell(stream.peer())
    if op.is_shell:
        await _serve_shell(agent, stream, op)
    else:
        await _serve_run(runtime, agent, stream, op)
    await stream.aclose()
