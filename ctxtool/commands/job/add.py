"""Queue a task for an agent, wake the agent, and print the job's id.

With --every, a systemd user timer queues the task again and again. Where there is no systemd, the
line for your crontab is printed in place of the id.
"""

import argparse
import os

from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution import grants
from cortexfs.agents.server.agent_file import add_run_flags
from cortexfs.agents.sessions import isolation, working_directory
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.storage import MemoryFiles
from cortexfs.host.console import warn
from cortexfs.host.identity import Identity
from cortexfs.inbox import jobs, schedules
from cortexfs.memory.records import Fields
from cortexfs.memory.scope import MemoryScope
from cortexfs.service import units
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="AGENT", help="the agent that runs the task")
    memory_args.add_text(parser, "TASK")
    parser.add_argument("--workspace", default="", metavar="DIR", help="default: this workspace")
    parser.add_argument("--every", metavar="SCHEDULE", help=f"repeat it: {schedules.FORMS}")
    add_run_flags(parser)


def _add_repeating(scope: MemoryScope, agent: str, task: str, context: Fields, every: str) -> None:
    has_systemd = units.has_user_manager()
    schedule = schedules.parse(every, has_systemd=has_systemd)
    job = jobs.add(scope, agent, task, context | {"every": every})
    if not has_systemd:
        warn(f"you have no systemd, so add this line with `crontab -e` to repeat the job {job.id}:")
        print(schedules.cron_line(scope.instance, job.id, schedule))
        return
    try:
        schedules.start_timer(scope.instance, job.id, schedule)
    except BaseException:
        os.unlink(job.file)
        schedules.remove_timer(job.id)
        raise
    print(job.id)


def run(args: argparse.Namespace) -> None:
    scope, task, context = (
        memory_args.scope_of(args),
        memory_args.text_of(args.text),
        jobs.current_location(),
    )
    # Check the workspace and the rights now, while the user is still here to see an error.
    send = Send(input=task, env=context["env"], allow=args.allow, isolate=args.isolate)
    send.from_ref = args.from_ref
    agent = AgentDefinition.existing(scope.instance, args.agent)
    grants.authorize(agent, send, Identity.of_user(os.getuid()))
    working_directory.fill_workspace(
        agent, Session("", MemoryFiles()), send, scope.directory, args.workspace
    )
    context |= {"workspace": send.workspace} | ({"allow": send.allow} if send.allow else {})
    isolation.wants_copy(agent, send, send.workspace)
    context |= {} if send.isolate is None else {"isolate": "on" if send.isolate else "off"}
    if args.from_ref:
        context["from"] = args.from_ref
    if args.every is None:
        print(jobs.add(scope, agent.name, task, context).id)
    else:
        _add_repeating(scope, agent.name, task, context, args.every)
