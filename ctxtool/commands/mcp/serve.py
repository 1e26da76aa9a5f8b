"""Run an MCP server on standard input and output.

It offers memory, handoffs, lesson proposals, messages, skills and outlines of the project. With
--agent it offers that agent's tools instead, which run in its sandbox and appear on its terminal.
It starts CortexFS if that is down.
"""

import argparse
import os
from functools import partial

import trio

from cortexfs.abi.errors import invalid
from cortexfs.abi.names import check_name, fnv1a
from cortexfs.agents.definition import AgentDefinition
from cortexfs.build_variables import own_variables
from cortexfs.inbox.mail import USER
from cortexfs.mcp.client.sandbox import user_environment
from cortexfs.mcp_server.agent_tools import AgentTools
from cortexfs.mcp_server.project_tools import ClientToolContext, ProjectTools
from cortexfs.sandbox import workspace_paths as workspaces
from cortexfs.service.instance import locate
from cortexfs.terminal.terminal_frames import HostTools
from ctxtool.common.starting import keep_up


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--agent", metavar="NAME", help="offer exactly this agent's tools")
    add("--session", help="the agent's session (default: one for each workspace)")
    add("--workspace", metavar="DIR", help="the project (default: the git root or this folder)")
    add("--name", default="mcp", help="the client's name as an author and recipient (mcp)")


def run(args: argparse.Namespace) -> None:
    if args.session and not args.agent:
        raise invalid("--session is for --agent", "add --agent NAME, or leave --session out")
    if check_name(args.name, "coding agent") in (USER, "me"):
        raise invalid(f"{args.name} is reserved for the user", "choose another --name")
    keep_up(instance := locate())
    named = args.workspace and workspaces.check_workspace(instance, os.path.abspath(args.workspace))
    root = named or user_environment(instance, os.getcwd()).workspace
    from cortexfs.mcp_server.stdio import serve  # The SDK is slow to import.

    if args.agent:
        host = HostTools(
            session=check_name(args.session or f"mcp-{fnv1a(root)[:8]}", "session"),
            directory=os.getcwd(),
            workspace=named or "",
            env=own_variables(),
        )
        hosted = partial(AgentTools, AgentDefinition.existing(instance, args.agent), host)
        trio.run(serve, hosted, partial(keep_up, instance))
    else:
        project = partial(ProjectTools, ClientToolContext(instance, root, args.name))
        trio.run(serve, project, partial(keep_up, instance))
