"""Start tasks: queue a job for each attempt, in a new session with a private copy."""

import os
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import DEFAULT_AGENT, check_name
from cortexfs.abi.requests import RunOptions
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.programs.known_programs import PROGRAMS
from cortexfs.client.object_folders import names_in
from cortexfs.host import files
from cortexfs.inbox import jobs
from cortexfs.memory import records
from cortexfs.memory.scope import MemoryScope
from cortexfs.operations import task_copies
from cortexfs.operations.queueing import checked_fields
from cortexfs.operations.task_names import TaskId, is_taken
from cortexfs.service.instance import Instance, require

_MAX_ATTEMPTS = 64


class _Assignee(NamedTuple):
    agent: str
    program: str
    model: str


def installed_workers(instance: Instance) -> list[str]:
    return [*names_in(f"{instance.root}/agent"), *filter(shutil.which, PROGRAMS)]


def _worker(instance: Instance, text: str, host: str) -> _Assignee:
    """Read WHO[@MODEL]. `host` is the agent in whose sandbox a coding agent runs."""
    who, has_model, model = text.partition("@")
    if has_model and not model:
        raise invalid(f"{text[:80]!r} names no model", "write WHO@MODEL, or leave out the @")
    model = model.removeprefix("model/")
    if AgentDefinition.named(instance, who).exists():
        return _Assignee(who, "", model)
    if who not in PROGRAMS:
        known = ", ".join(installed_workers(instance))
        raise CtxError("ENOENT", f"there is no agent or coding agent {who}", f"they are: {known}")
    if not shutil.which(who):
        raise CtxError("ENOENT", f"{who} is not on your PATH", "install it, or choose another")
    return _Assignee(host, who, model)


def _check_free(instance: Instance, names: Sequence[str]) -> None:
    for name in names:
        if is_taken(instance, check_name(name, "task")):
            remedy = f"choose another name, or go on with it: ctx task reply {name} TEXT"
            raise CtxError("EEXIST", f"there already is a task {name}", remedy)


def _fields(
    worker: _Assignee, text: str, options: RunOptions, directory: str, workspace: str
) -> records.Fields:
    options = replace(options, model=worker.model or options.model)
    fields = checked_fields(worker.agent, text, options, directory, workspace)
    return fields | {"program": worker.program} if worker.program else fields


def new_tasks(
    name: str,
    text: str,
    workers: Sequence[str] = (),
    options: RunOptions | None = None,
    *,
    agent: str = DEFAULT_AGENT,
    directory: str = "",
    workspace: str = "",
) -> list[TaskId]:
    """Start one attempt for each WHO[@MODEL] in `workers`, and return at once.

    Several attempts are named NAME-1, NAME-2 and so on, and form the group NAME. If one cannot
    start, none does.
    """
    instance, directory = require(), os.path.realpath(directory)
    options, text = options or RunOptions(), records.checked(text, "the task")
    if len(workers) > _MAX_ATTEMPTS:
        raise invalid(f"a task can have at most {_MAX_ATTEMPTS} attempts", "name fewer")
    chosen = [_worker(instance, worker, agent) for worker in workers or [agent]]
    names = [check_name(name, "task")]
    if len(chosen) > 1:
        if options.isolate is False:
            raise invalid("several attempts need private copies", "leave out --no-isolate")
        names = [f"{name}-{number}" for number in range(1, len(chosen) + 1)]
        options = replace(options, group=options.group or name)
    tasks = [TaskId(worker.agent, session) for session, worker in zip(names, chosen, strict=True)]
    with files.locked(f"{instance.private()}/task-lock"):
        _check_free(instance, [name, *names])
        options = task_copies.prepare(tasks, directory, options, workspace=workspace)
        queued: list[jobs.Job] = []
        try:
            fields = [_fields(worker, text, options, directory, workspace) for worker in chosen]
            for task, own in zip(tasks, fields, strict=True):
                scope = MemoryScope(instance, directory)
                queued.append(jobs.add(scope, task.agent, text, own | {"session": task.session}))
        except BaseException:
            task_copies.abandon(tasks[len(queued) :])
            raise
    return tasks
