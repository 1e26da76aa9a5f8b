"""Give new tasks their private copies, all from one starting point that is fixed at once."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial, reduce
from typing import NamedTuple

from msgspec.structs import replace

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.policy import parse_right_line
from cortexfs.abi.requests import RunOptions, Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution import grants
from cortexfs.agents.sessions import further_folders, isolation
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.copies import companions, dropping, making, store, trials, unshare
from cortexfs.copies.store import StartingCommit, WorkspaceCopy
from cortexfs.host import files
from cortexfs.host.python_commands import host_command
from cortexfs.host.trees import remove_tree
from cortexfs.inbox import jobs
from cortexfs.operations import task_origins
from cortexfs.operations.task_ids import TaskId
from cortexfs.operations.task_origins import TaskStep
from cortexfs.sandbox import workspace_paths
from cortexfs.sandbox.spec import SandboxPolicy
from cortexfs.sandbox.workspace import copy_files
from cortexfs.sandbox.workspace.masks import git_text_to_show
from cortexfs.service.instance import Instance, require


class _NewTask(NamedTuple):
    agent: AgentDefinition
    session: Session


def _new_task(instance: Instance, agent: str, name: str) -> _NewTask:
    definition = AgentDefinition.existing(instance, agent)
    return _NewTask(definition, SessionDirectory.of(instance, agent).session(name))


def _has_workspace(agent: AgentDefinition, options: RunOptions) -> bool:
    permissions = agent.permissions(also=list(map(parse_right_line, options.allow)))
    return bool(permissions.sandbox_policy().access("mount", "workspace"))


def _unshare_in_background(copy: WorkspaceCopy) -> None:
    """A sandbox would start this too, but a task may wait in the queue for hours."""
    folders = (f"{copy.snapshots}/{shared.snapshot}" for shared in copy.shared)
    if linked := [f for f in folders if os.path.exists(f"{f}/{unshare.LINKED}")]:
        command = [*host_command(unshare.__name__), *linked]
        null = subprocess.DEVNULL
        detached = ["/bin/sh", "-c", '"$@" &', "sh", *command]
        subprocess.run(
            detached, stdin=null, stdout=null, stderr=null, env={}, cwd="/", start_new_session=True
        )


def _first_copy(
    tasks: list[_NewTask], workspace: str, source: StartingCommit | TaskStep | None, undo: ExitStack
) -> WorkspaceCopy:
    """Return the first task's copy. The others get clones, so it hides what any of them must."""
    agent, session = tasks[0]
    instance, skipped = agent.instance, workspace_paths.never_scanned(agent.instance)
    hides = list({task.agent.in_project(workspace).sandbox_policy().hide for task in tasks})
    for hide in hides:
        copy_files.check_git_directory(workspace, hide)
        copy_files.hidden_paths(instance, workspace, hide, skipped)  # It remembers links' targets.

    def clean(path: str, text: str) -> str:
        return reduce(lambda shown, hide: git_text_to_show(hide, path, shown), hides, text)

    if isinstance(source, TaskStep) and source.history.copy:
        copy = making.duplicate(source.history.copy, agent.name, session.name)
        undo.callback(making.remove_quietly, [copy])
        task_origins.rewind_twin(source, copy)
        return copy
    start = source if isinstance(source, StartingCommit) else None
    copy = WorkspaceCopy(workspace, agent.name, session.name, False, start)
    copy.folder = f"{store.copies_folder(instance)}/{store.new_id(agent.name)}"
    undo.callback(making.remove_quietly, [copy])
    copy.save()
    if not source:
        making.freeze(copy, skipped, clean)
        return copy
    copy = making.make(copy, skipped, clean)
    if isinstance(source, TaskStep):
        task_origins.undo_later_steps(source, copy)
    return copy


def _policy(agent: AgentDefinition, workspace: str, folders: list[str]) -> SandboxPolicy:
    grants.add_folders(agent := agent.in_project(workspace), folders)
    return agent.sandbox_policy()


def _freeze_companions(instance: Instance, copy: WorkspaceCopy, policy: SandboxPolicy) -> None:
    """Fix the starting points of the further repositories too."""
    skipped = workspace_paths.never_scanned(instance)
    for other in companions.register(copy, policy.mounts):
        if not other.has_start:
            copy_files.check_git_directory(other.workspace, policy.hide)
            copy_files.hidden_paths(instance, other.workspace, policy.hide, skipped)
            making.freeze(
                replace(other, is_flat=False), skipped, partial(git_text_to_show, policy.hide)
            )
            replace(WorkspaceCopy.at(other.folder), is_flat=True).save()


def _assign(task: _NewTask, copy: WorkspaceCopy) -> None:
    if task.agent.read(AgentFile.isolate) == "full" and not copy.is_flat:
        if copy.is_made:
            making.make_flat(copy)
        copy.is_flat = True
        copy.save()
    files.make_folders(task.session.files.folder)
    settings = task.session.settings()
    settings.copy = copy.id
    task.session.save("session", settings)


def _unassign(session: Session, was_there: bool) -> None:
    with suppress(OSError):
        if was_there:
            session.save("session", replace(session.settings(), copy=""))
        else:
            remove_tree(session.files.folder)


def prepare(
    tasks: Sequence[tuple[str, str]], directory: str, options: RunOptions, *, workspace: str = ""
) -> RunOptions:
    """Give each of these new tasks its copy, and return the options with which to queue them.

    Each task is an agent and a session. One gets no copy if `options.isolate` is False, or if its
    agent has no workspace. If this fails, no task has one.
    """
    instance, directory = require(), os.path.realpath(directory)
    new = [_new_task(instance, *task) for task in tasks]
    if options.isolate is False:
        isolation.wants_copy(new[0].agent, Send(input="", **options.chosen()), "")
        return options
    isolated = [task for task in new if _has_workspace(task.agent, options)]
    if len(isolated) < len(new) and (options.isolate or options.from_ref):
        bare = next(task for task in new if task not in isolated)
        raise invalid(f"{bare.agent.name} has no workspace to copy", "do not isolate it")
    if not isolated:
        return options
    if taken := [task.session.name for task in isolated if task.session.settings().copy]:
        raise CtxError("EEXIST", f"there already is a task {taken[0]}", "choose another name")
    if workspace:
        top = workspace_paths.check_workspace(instance, os.path.join(directory, workspace))
    else:
        top = workspace_paths.workspace_for(instance, directory, os.environ.get("HOME", ""))
    isolation.wants_copy(isolated[0].agent, Send(input="", isolate=True), top)
    folders = further_folders.resolved(options.mounts, directory, os.environ.get("HOME", ""))
    dropping.remove_expired(instance)
    trials.remove_abandoned(instance)
    with ExitStack() as undo:
        source = task_origins.find(options.from_ref, top) if options.from_ref else None
        copies = [_first_copy(isolated, top, source, undo)]
        for agent, session in isolated[1:]:
            copies.append(making.duplicate(copies[0], agent.name, session.name))
            undo.callback(making.remove_quietly, copies[-1:])
        for task, copy in zip(isolated, copies, strict=True):
            undo.callback(_unassign, task.session, os.path.isdir(task.session.files.folder))
            _assign(task, copy)
            _freeze_companions(instance, copy, _policy(task.agent, top, folders))
            if isinstance(source, TaskStep):
                task_origins.inherit_conversation(source, task.session)
        undo.pop_all()
    _unshare_in_background(copies[0])
    return replace(options, from_ref="", isolate=True if isolated == new else None)


def warnings_for(tasks: Sequence[TaskId]) -> list[str]:
    """Return what the runs of new tasks will say at their start, when the user has gone."""
    instance, found = require(), []
    # The attempts of one agent differ only in their program and model.
    for task in {task.agent: task for task in tasks}.values():
        if queued := jobs.of_session(instance, *task):
            fields, (agent, session) = queued[0].read()[0], _new_task(instance, *task)
            agent = agent.in_project(workspace := str(fields.get("workspace") or ""))
            found.append(agent.project().notice)
            if session.settings().copy:
                grants.add_folders(agent, jobs.options_of(fields).mounts)
                found += isolation.written_directly(agent, workspace)
    return list(dict.fromkeys(filter(None, found)))


def abandon(tasks: Sequence[tuple[str, str]]) -> None:
    """Take back `prepare`, for tasks that could not be queued after all."""
    instance = require()
    for agent, name in tasks:
        session = SessionDirectory.of(instance, agent).session(name)
        with suppress(CtxError, OSError):
            if copy_id := session.settings().copy:
                making.remove(WorkspaceCopy.load(instance, copy_id))
                remove_tree(session.files.folder)
