"""Let an editor drive an agent, over the Agent Client Protocol.

Zed, JetBrains IDEs, Neovim and Emacs start this command and speak to it on standard input and
output. Each of the editor's threads is a session of the agent. It starts CortexFS if that is down.
"""

import argparse
import os
import stat
from functools import partial

from cortexfs.abi.errors import invalid
from cortexfs.abi.requests import Send
from cortexfs.abi.run_flags import add_run_flags, run_options
from cortexfs.agents.definition import AgentDefinition
from cortexfs.build_variables import own_variables
from cortexfs.service.instance import locate
from ctxtool.common.starting import keep_up


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the agent")
    add_run_flags(parser)


def run(args: argparse.Namespace) -> None:
    keep_up(instance := locate())
    agent = AgentDefinition.existing(instance, args.name)
    modes = (os.fstat(fd).st_mode for fd in (0, 1))
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        cause = "ctx acp speaks to an editor, through pipes on its standard input and output"
        raise invalid(cause, f"to talk to the agent yourself: ctx repl {args.name}")
    send = Send(input="", env=own_variables(), attached=True, ask_network=True, **run_options(args))
    import asyncio

    # The protocol's library is slow to import.
    from cortexfs.acp_server import editor_connection
    from cortexfs.acp_server.editor_agent import EditorAgent

    asyncio.run(editor_connection.serve(EditorAgent(agent, send, partial(keep_up, instance))))
