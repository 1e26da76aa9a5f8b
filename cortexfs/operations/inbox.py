"""Everything that waits for the user: questions, lessons, messages, jobs and copies."""

import shlex
from collections.abc import Iterator
from typing import Literal, NamedTuple

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.transcript import describe_request
from cortexfs.copies.store import all_copies
from cortexfs.inbox import jobs, mail
from cortexfs.memory import lessons
from cortexfs.memory.scope import MemoryScope
from cortexfs.operations.copies import describe
from cortexfs.operations.questions import open_questions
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


def _questions() -> Iterator[InboxItem]:
    for question in open_questions():
        if not question.job:  # A blocked job is listed as a job.
            agent, request = question.agent, question.request
            command = f"ctx agent resume {agent} -s {question.session} --after {request.seq - 1}"
            yield InboxItem("question", request.id, agent, describe_request(request), command)


def _lessons(scope: MemoryScope) -> Iterator[InboxItem]:
    for record in lessons.list_lessons(scope):
        if record.status == "candidate" and not record.successor:
            command = _command("ctx memory show", record.id, scope)
            yield InboxItem("lesson", record.id, record.project, record.read()[1], command)


def _messages(scope: MemoryScope) -> Iterator[InboxItem]:
    for message in mail.list_messages(scope.store, mail.own_mailboxes(scope)):
        command = _command("ctx msg read", message.id, scope)
        yield InboxItem("message", message.id, message.sender, message.text, command)


def _jobs(instance: Instance) -> Iterator[InboxItem]:
    for job in jobs.list_jobs(instance):
        if job.unseen or job.state == "blocked":
            text = f"{job.state}: {job.read()[1]}"
            yield InboxItem("job", job.id, job.agent, text, f"ctx job show {job.id}")


def _copies(instance: Instance) -> Iterator[InboxItem]:
    for copy in all_copies(instance):
        if not copy.is_temp and (waiting := describe(copy)):
            text = f"{waiting}, of {copy.workspace}"
            yield InboxItem("copy", copy.session, copy.agent, text, copy.command("diff"))


def inbox(space: str = "") -> Inbox:
    """Return what waits for the user, or the lessons and messages of a shared space."""
    instance = require()
    scope = MemoryScope(instance, "", space, everywhere=True)
    found = Inbox([], [])
    if not space:
        found.items.extend(_questions())
    try:
        found.items.extend(_lessons(scope))
    except (CtxError, OSError) as error:
        # Their index cannot be updated on a full disk, when the user most needs to see the copies.
        found.warnings.append(f"lessons are not listed: {explain(error).cause}")
    found.items.extend(_messages(scope))
    if not space:
        found.items.extend([*_jobs(instance), *_copies(instance)])
    return found
