"""Find the task that a user has named. A task is a session, or a job that will become one."""

import itertools
import os
from collections.abc import Sequence

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name, is_name
from cortexfs.host import files
from cortexfs.inbox.job_folders import top_folder
from cortexfs.operations import task_list
from cortexfs.operations.task_ids import TaskId as TaskId
from cortexfs.operations.task_ids import agents_with_tasks, is_in_project
from cortexfs.service.instance import Instance, require


def _workspace(instance: Instance, task: TaskId) -> str | None:
    """Return a task's workspace, or None if there is no such task."""
    if os.path.exists(f"{task.folder(instance)}/state"):
        return files.read_text(f"{task.folder(instance)}/workspace").removesuffix("\n")
    if not os.path.isdir(f"{top_folder(instance)}/{task.agent}"):
        return None
    from cortexfs.inbox import jobs  # It loads memory.

    queued = jobs.of_session(instance, *task)
    return str(queued[0].read()[0].get("workspace") or "") if queued else None


def _named(instance: Instance, name: str, directory: str) -> TaskId | None:
    agent, _, session = name.rpartition("/")
    check_name(session, "task")
    agents = [check_name(agent, "agent")] if agent else agents_with_tasks(instance)
    places = {task: _workspace(instance, task) for task in (TaskId(a, session) for a in agents)}
    found = [task for task, workspace in places.items() if workspace is not None]
    if len(found) > 1:
        directory = os.path.realpath(directory)
        found = [task for task in found if is_in_project(places[task] or "", directory)] or found
    if len(found) > 1:
        raise invalid(f"several agents have a task {name}", f"name one of: {_listed(found)}")
    return found[0] if found else None


def is_taken(instance: Instance, name: str) -> bool:
    """Whether any agent has a task of this name."""
    tasks = (TaskId(agent, name) for agent in agents_with_tasks(instance))
    return any(_workspace(instance, task) is not None for task in tasks)


def _listed(tasks: Sequence[TaskId]) -> str:
    return ", ".join(map(str, tasks))


def _attempts(instance: Instance, group: str, directory: str) -> list[TaskId]:
    """Return the tasks of a group: those that `new` has numbered, and any that are listed."""
    numbered: list[TaskId] = []
    for number in itertools.count(1):
        name = f"{group}-{number}"
        if not (is_name(name) and (task := _named(instance, name, directory))):
            break
        numbered.append(task)
    return task_list.in_group(group, os.path.realpath(directory), numbered)


def _missing(name: str) -> CtxError:
    return CtxError("ENOENT", f"there is no task {name}", "list them: ctx task ls --all")


def find_task(name: str, directory: str = "") -> TaskId:
    """Return the one task of that name. Of several, one in the project at `directory` wins."""
    instance = require()
    if task := _named(instance, name, directory):
        return task
    if attempts := _attempts(instance, name, directory):
        names = ", ".join(task.session for task in attempts)
        raise invalid(f"{name} is a group of attempts", f"name one of: {names}")
    raise _missing(name)


def find_tasks(names: Sequence[str], directory: str = "") -> list[TaskId]:
    """Return the tasks of these names, in that order. A group's name stands for its attempts."""
    instance, found = require(), []
    for name in names:
        task = _named(instance, name, directory)
        if not (tasks := [task] if task else _attempts(instance, name, directory)):
            raise _missing(name)
        found += tasks
    return list(dict.fromkeys(found))
