"""Queue a task for an agent, wake the agent, and print the job's id."""

import argparse

from cortexfs.inbox import jobs
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="AGENT", help="the agent that runs the task")
    memory_args.add_text(parser, "TASK")
    parser.add_argument("--workspace", default="", metavar="DIR", help="default: this workspace")


def run(args: argparse.Namespace) -> None:
    from cortexfs.abi.requests import Send
    from cortexfs.agents.definition import AgentDefinition
    from cortexfs.agents.sessions import workspace
    from cortexfs.agents.sessions.session import Session
    from cortexfs.agents.sessions.storage import MemoryFiles

    scope, task, context = (
        memory_args.scope_of(args),
        memory_args.text_of(args.text),
        jobs.current_location(),
    )
    # Check the workspace now, while the user is still here to see an error.
    send = Send(input=task, env=context["env"])
    agent = AgentDefinition.existing(scope.instance, args.agent)
    workspace.fill_workspace(
        agent, Session("", MemoryFiles()), send, scope.directory, args.workspace
    )
    print(jobs.add(scope, agent.name, task, context | {"workspace": send.workspace}).id)
