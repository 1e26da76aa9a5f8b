"""Queue a task for an agent, wake the agent, and print the job's id."""

import argparse
import os

from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine import grants
from cortexfs.agents.server.command import add_run_flags
from cortexfs.agents.sessions import isolation, workspace
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.storage import MemoryFiles
from cortexfs.host.identity import Identity
from cortexfs.inbox import jobs
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="AGENT", help="the agent that runs the task")
    memory_args.add_text(parser, "TASK")
    parser.add_argument("--workspace", default="", metavar="DIR", help="default: this workspace")
    add_run_flags(parser)


def run(args: argparse.Namespace) -> None:
    scope, task, context = (
        memory_args.scope_of(args),
        memory_args.text_of(args.text),
        jobs.current_location(),
    )
    # Check the workspace and the rights now, while the user is still here to see an error.
    send = Send(input=task, env=context["env"], allow=args.allow, isolate=args.isolate)
    agent = AgentDefinition.existing(scope.instance, args.agent)
    grants.authorize(agent, send, Identity.of_user(os.getuid()))
    workspace.fill_workspace(
        agent, Session("", MemoryFiles()), send, scope.directory, args.workspace
    )
    context |= {"workspace": send.workspace} | ({"allow": send.allow} if send.allow else {})
    isolation.wants_copy(agent, send, send.workspace)
    context |= {} if send.isolate is None else {"isolate": "on" if send.isolate else "off"}
    print(jobs.add(scope, agent.name, task, context).id)
