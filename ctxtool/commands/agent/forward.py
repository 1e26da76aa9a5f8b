"""Open a port of a session's sandbox on this host, until you interrupt it.

The first line is the URL on the host's loopback. Every user of this host can reach it. The
sandbox stays awake meanwhile.
"""

import argparse
import os

from cortexfs.abi.errors import CtxError
from cortexfs.agents.definition import AgentDefinition
from cortexfs.build_variables import own_variables
from cortexfs.client.socket import SocketClient
from cortexfs.host.console import say, warn
from cortexfs.service.instance import require
from cortexfs.terminal.terminal_frames import Forward
from ctxtool.common import number_args, session_args


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add = parser.add_argument
    add("port", type=number_args.port, metavar="PORT", help="the server's port inside the sandbox")
    summary = "default: any free port"
    add("--host-port", type=number_args.port, default=0, metavar="N", help=summary)


def run(args: argparse.Namespace) -> None:
    agent = AgentDefinition.existing(require(), args.agent)
    forward = Forward(
        port=args.port, host_port=args.host_port, directory=os.getcwd(), env=own_variables()
    )
    with SocketClient(agent.socket) as client:
        answer = client.ask(session_args.for_session(forward, args, args.session or ""))
        say(answer["url"])
        target = f"port {args.port} of the session {answer['session']}"
        warn(f"forwarding to {target}; Ctrl-C ends it")
        while (frame := client.frame()) and frame["type"] == "unreachable":
            warn(f"cannot reach {target}: {frame['reason']}")
        if frame is None:
            raise CtxError("ECONNRESET", "the runtime stopped", "run this command again")
        warn("the terminal was stopped")
