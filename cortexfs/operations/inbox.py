"""Everything that waits for the user: tasks, lessons and messages."""

import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.transcript import question_text
from cortexfs.host import files
from cortexfs.inbox import jobs, mail
from cortexfs.memory.lesson_list import list_lessons
from cortexfs.memory.scope import MemoryScope
from cortexfs.operations.live_runs import agent_names, live_runs
from cortexfs.operations.task_list import ACTIVE, ListedTask, list_tasks, with_copies
from cortexfs.service.instance import Instance, require


class InboxItem(NamedTuple):
    """One thing that waits, and the command that shows it."""

    kind: Literal["question", "lesson", "message", "job", "copy"]
    id: str
    sender: str
    text: str
    command: str


class Inbox(NamedTuple):
    """What waits, and why anything is missing from that."""

    items: list[InboxItem]
    warnings: list[str]


def _command(words: str, name: str, scope: MemoryScope) -> str:
    space = f" --space {scope.space}" if scope.space else ""
    return f"{words} {shlex.quote(name)}{space}"


def _questions(instance: Instance, tasks: Sequence[ListedTask]) -> Iterator[InboxItem]:
    """Yield the questions of runs that are no tasks, such as those of temp sessions."""
    listed = {task.id for task in tasks}
    for agent in agent_names():
        with files.if_readable():
            for run in live_runs(instance, agent):
                if (asked := run.question) and (agent, run.session) not in listed:
                    command = f"ctx agent resume {agent} -s {run.session} --after {asked.seq - 1}"
                    yield InboxItem("question", asked.id, agent, question_text(asked), command)


def _lessons(scope: MemoryScope) -> Iterator[InboxItem]:
    for record in list_lessons(scope):
        if record.status == "candidate" and not record.successor:
            command = _command("ctx memory show", record.id, scope)
            yield InboxItem("lesson", record.id, record.project, record.read()[1], command)


def _messages(scope: MemoryScope) -> Iterator[InboxItem]:
    for message in mail.list_messages(scope.store, mail.own_mailboxes(scope)):
        command = _command("ctx msg read", message.id, scope)
        yield InboxItem("message", message.id, message.sender, message.text, command)


def _of_task(instance: Instance, task: ListedTask) -> InboxItem:
    """A task has one line. Its kind and id are those of the job, question or copy that waits."""
    text, name = f"{task.name} {task.summary()}: {task.last_words}", shlex.quote(task.name)
    if open_jobs := jobs.of_session(instance, *task.id):
        job, command = open_jobs[-1], f"ctx task show {name}"
        if job.id in task.session:  # It has no name but its id, so say what it was to do.
            text, command = f"{task.summary()}: {job.read()[1]}", f"ctx job show {job.id}"
        return InboxItem("job", job.id, task.agent, text, command)
    if task.state in ("asks", "idle"):
        return InboxItem("question", task.session, task.agent, text, f"ctx task show {name}")
    command = f"ctx agent diff {task.agent} -s {task.session}"
    return InboxItem("copy", task.session, task.agent, text, command)


def _copies_without_session(instance: Instance) -> Iterator[InboxItem]:
    for task in dict.fromkeys(with_copies(instance)):
        if os.path.isdir(task.folder(instance)):
            continue
        from cortexfs.copies.store import all_copies
        from cortexfs.operations.copies import describe  # It loads all that reads a copy.

        for copy in all_copies(instance):
            is_its = (copy.agent, copy.session) == task and not copy.is_temp
            if is_its and (waiting := describe(copy)):
                text = f"{waiting}, of {copy.workspace}"
                yield InboxItem("copy", copy.session, copy.agent, text, copy.command("diff"))


def inbox(space: str = "") -> Inbox:
    """Return what waits for the user, or the lessons and messages of a shared space."""
    instance = require()
    scope = MemoryScope(instance, "", space, everywhere=True)
    found = Inbox([], [])
    if not space:
        tasks = list_tasks()
        found.items.extend(_questions(instance, tasks))
        found.items.extend(_of_task(instance, task) for task in tasks if task.state not in ACTIVE)
        found.items.extend(_copies_without_session(instance))
    try:
        found.items.extend(_lessons(scope))
    except (CtxError, OSError) as error:
        # Their index cannot be updated on a full disk, when the user most needs to see the copies.
        found.warnings.append(f"lessons are not listed: {explain(error).cause}")
    found.items.extend(_messages(scope))
    return found
