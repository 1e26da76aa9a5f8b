"""Queue a task for an agent on this workspace, wake the agent, and print the job's id."""

import argparse

from cortexfs.inbox import jobs
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="AGENT")
    memory_args.add_text(parser, "TASK")
    parser.add_argument("--workspace", default="", metavar="DIR", help="instead of this one")


def run(args: argparse.Namespace) -> None:
    from cortexfs.abi.requests import Send
    from cortexfs.agents.definition import AgentDefinition
    from cortexfs.agents.sessions import workspace
    from cortexfs.agents.sessions.session import Session
    from cortexfs.agents.sessions.storage import MemoryFiles

    view, task, setting = memory_args.view_of(args), memory_args.text_of(args.text), jobs.here()
    # A workspace that the agent would refuse is refused now, while someone is here to hear it.
    send, agent = (
        Send(input=task, env=setting["env"]),
        AgentDefinition.existing(view.instance, args.agent),
    )
    workspace.fill_workspace(
        agent, Session("", MemoryFiles()), send, view.directory, args.workspace
    )
    print(jobs.add(view, agent.name, task, setting | {"workspace": send.workspace}).id)
