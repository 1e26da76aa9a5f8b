"""Attach the user's terminal to a session's, for `ctx agent attach` and `ctx task attach`."""

import os
from contextlib import suppress

from msgspec.structs import replace

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client.socket import SocketClient
from cortexfs.host.console import warn
from cortexfs.terminal import viewer
from cortexfs.terminal.terminal_frames import Attach, no_terminal
from cortexfs.terminal.user_terminal import detached_notice
from ctxtool.common import session_args


def attach(agent: AgentDefinition, request: Attach, task: str = "") -> int:
    """Returns the status of a program that ends meanwhile. `task` is how the user named it."""
    if not session_args.status_of(agent):
        raise no_terminal(agent.name, request, [])
    if not (os.isatty(0) and os.isatty(1)):
        named = f" -s {request.session}" if request.session else ""
        remedy = f"to only read: ctx agent watch {agent.name}{named}"
        raise invalid("attach needs a terminal", remedy)
    terminal = viewer.Viewer(agent.name, typing=True)
    with SocketClient(agent.socket) as client, terminal.borrowed():
        rows, columns = viewer.size()
        client.send(replace(request, rows=rows, columns=columns))
        reason = terminal.follow(client)
        if reason == viewer.LOST:
            remedy = f"start it again: ctx agent start {agent.name}"
            if terminal.program_session:
                remedy = "look for the cause: ctx doctor"
            raise CtxError("ECONNRESET", "the terminal ended with its runtime", remedy)
        if reason == viewer.DETACHED and terminal.program_session:
            terminal.leave_program()
        elif reason == viewer.DETACHED:
            terminal.note(f"detached from {agent.name}")
    if reason == viewer.DETACHED and terminal.program_session:
        with suppress(OSError):  # The terminal may be gone.
            warn(detached_notice(task or f"{agent.name}/{terminal.program_session}"))
    return terminal.status
