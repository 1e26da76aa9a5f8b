"""Join an agent's terminal, to see it and type into it.

Ctrl-] detaches, and leaves the terminal running.
"""

import argparse
import os

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client.socket import SocketClient
from cortexfs.service.instance import require
from cortexfs.terminal import viewer
from cortexfs.terminal.terminal_frames import Attach, no_terminal
from ctxtool.common import session_args

define = session_args.add_session


def run(args: argparse.Namespace) -> None:
    agent = AgentDefinition.existing(require(), args.agent)
    rows, columns = viewer.size()
    attach = Attach(directory=os.getcwd(), rows=rows, columns=columns)
    attach = session_args.for_session(attach, args, args.session or "")
    if not session_args.status_of(agent):
        raise no_terminal(agent.name, attach, [])
    if not (os.isatty(0) and os.isatty(1)):
        raise invalid("attach needs a terminal", f"to only read: ctx agent watch {agent.name}")
    terminal = viewer.Viewer(agent.name, typing=True)
    with SocketClient(agent.socket) as client, terminal.borrowed():
        client.send(attach)
        reason = terminal.follow(client)
        if reason == viewer.LOST:
            remedy = f"start it again: ctx agent start {agent.name}"
            raise CtxError("ECONNRESET", "the terminal ended with its runtime", remedy)
        if reason == viewer.DETACHED:
            terminal.note(f"detached from {agent.name}")
