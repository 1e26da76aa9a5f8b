"""Queue a task as a job, once or on a schedule."""

import os
from typing import NamedTuple

from msgspec.structs import replace

from cortexfs.abi.names import check_name
from cortexfs.abi.requests import RunOptions, Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution import grants
from cortexfs.agents.sessions import isolation
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.storage import MemoryFiles
from cortexfs.agents.sessions.working_directory import with_workspace
from cortexfs.build_variables import own_variables
from cortexfs.host.identity import Identity
from cortexfs.inbox import jobs, schedules
from cortexfs.memory.records import Fields
from cortexfs.memory.scope import MemoryScope
from cortexfs.service import units
from cortexfs.service.instance import require


class QueuedJob(NamedTuple):
    """A job that has been added."""

    id: str
    cron_line: str = ""
    """For a repeating job where there is no systemd: what the user must add to their crontab."""
    needs_login: bool = False
    """Whether its timer fires only while the user is logged in."""


def _add_repeating(
    scope: MemoryScope, agent: str, task: str, fields: Fields, every: str
) -> QueuedJob:
    has_systemd = units.has_user_manager()
    schedule = schedules.parse(every, has_systemd=has_systemd)
    job = jobs.add(scope, agent, task, fields | {"every": every})
    if not has_systemd:
        return QueuedJob(job.id, schedules.cron_line(scope.instance, job.id, schedule))
    try:
        schedules.start_timer(scope.instance, job.id, schedule)
    except BaseException:
        os.unlink(job.file)
        schedules.remove_timer(job.id)
        raise
    return QueuedJob(job.id, needs_login=not units.is_lingering())


def checked_fields(
    agent: str, task: str, options: RunOptions, directory: str, workspace: str
) -> Fields:
    """Return the fields of a job that runs as if the user had started it in `directory`.

    The workspace and the rights are checked now, while the user is still here to see an error.
    """
    definition = AgentDefinition.existing(require(), agent)
    if options.group:
        check_name(options.group, "group")
    send = Send(input=task, env=own_variables(), **options.chosen())
    send = grants.authorize(definition, send, Identity.of_user(os.getuid()))
    send = with_workspace(definition, Session("", MemoryFiles()), send, directory, workspace)
    definition = definition.in_project(send.workspace)
    definition.check_project_approval()
    grants.add_folders(definition, send.mounts)
    isolation.wants_copy(definition, send, send.workspace)
    fields: Fields = {"directory": directory, "env": send.env, "workspace": send.workspace}
    return fields | jobs.option_fields(replace(options, mounts=send.mounts))


def add_job(
    agent: str,
    task: str,
    options: RunOptions | None = None,
    *,
    directory: str = "",
    workspace: str = "",
    every: str | None = None,
) -> QueuedJob:
    """Queue a task, to run as if the user had started it in `directory`, and wake the agent."""
    directory = os.path.realpath(directory)
    fields = checked_fields(agent, task, options or RunOptions(), directory, workspace)
    scope = MemoryScope(require(), directory)
    if every is not None:
        return _add_repeating(scope, agent, task, fields, every)
    return QueuedJob(jobs.add(scope, agent, task, fields).id)
