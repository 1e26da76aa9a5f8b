"""What the page's forms do. Each action takes a form's fields, and calls one operation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.requests import RunOptions
from cortexfs.abi.text import plural
from cortexfs.inbox import mail
from cortexfs.memory import lessons
from cortexfs.memory.scope import MemoryScope
from cortexfs.operations import copies, drop, patch_comments, rewind, rights, tasks
from cortexfs.operations.new_tasks import new_tasks
from cortexfs.operations.open_ports import OpenPort
from cortexfs.operations.results import names
from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.take import take
from cortexfs.operations.task_ids import TaskId
from cortexfs.service.instance import require
from cortexfs.web.rendering import link
from cortexfs.web.views import OPEN_PORTS, number_in, row_of, task_named


class ActionResult(NamedTuple):
    """What the page says after an action."""

    message: str
    is_ok: bool = True
    output: str = ""
    go: str = ""
    """The page to show next, if another."""


class SentComment(msgspec.Struct):
    """A comment on lines of a diff, as the page's script sends it."""

    text: str
    path: str
    line: int
    code: list[str]
    is_removed: bool


class Form(msgspec.Struct):
    """The fields of any of the page's forms."""

    task: str = ""
    text: str = ""
    choice: str = ""
    """The value of the button that was pressed."""
    name: str = ""
    project: str = ""
    check: str = ""
    branch: str = ""
    version: str = ""
    number: str = ""
    workers: list[str] = []
    models: list[str] = []
    comments: list[SentComment] = []

    def task_id(self) -> TaskId:
        return row_of(task_named({"task": self.task})).id

    def as_number(self) -> int:
        return number_in({"number": self.number or "?"}, "number")


def _new(form: Form) -> ActionResult:
    if not form.project.startswith("/"):
        raise invalid("the project is not an absolute path", "write one such as /home/ann/app")
    pairs = zip(form.workers, map(str.strip, form.models), strict=False)
    workers = [f"{who}@{model}" if model else who for who, model in pairs if who]
    options = RunOptions(check=form.check.strip())
    started = new_tasks(form.name.strip(), form.text, workers, options, directory=form.project)
    return ActionResult(f"Started {', '.join(task.session for task in started)}.")


def _branch(form: Form) -> ActionResult:
    source = row_of(form.task_id())
    options = msgspec.structs.replace(
        tasks.options_of(source.id), group="", from_ref=f"{source.id}@{form.as_number()}"
    )
    (task,) = new_tasks(
        form.name.strip(),
        form.text,
        [source.program or source.agent],
        options,
        agent=source.agent,
        directory=source.project,
    )
    return ActionResult(f"Started {task.session}.", go=link("steps", task=task))


def _answer(form: Form) -> ActionResult:
    # A task may have come to another question since the page showed this one.
    task = form.task_id()
    warning = tasks.answer(task, form.choice or form.text, question_id=form.version)
    return ActionResult(f"Answered {task.session}. {warning}".strip())


def _reply(form: Form) -> ActionResult:
    comments = [patch_comments.Comment(form.text)] if form.text.strip() else []
    comments += [
        patch_comments.Comment(c.text, c.path, c.line, tuple(c.code), c.is_removed)
        for c in form.comments
        if c.text.strip()
    ]
    tasks.reply(task := form.task_id(), patch_comments.as_reply(comments))
    return ActionResult(f"Sent to {task.session}.", go=link("steps", task=task))


def _stop(form: Form) -> ActionResult:
    tasks.stop(task := form.task_id())
    return ActionResult(f"Stopped {task.session}. Its files are kept.")


def _sync(form: Form) -> ActionResult:
    synced = copies.sync(SessionRef(*form.task_id()))
    if synced.conflicts:
        message = f"These now conflict, which the next reply tells it: {names(synced.conflicts)}"
        return ActionResult(message, is_ok=False)
    count = sum(change.has_file for change in synced.changes)
    return ActionResult(f"Brought in your newer work: {plural(count, 'file')}.")


def _rewind(form: Form) -> ActionResult:
    if form.choice == "undo":
        result, message = rewind.undo_rewind(form.task_id()), "Undid the last rewind."
    else:
        result = rewind.rewind(form.task_id(), step := form.as_number())
        message = f"Went back to step {step}."
    if result.conflicts or not result.files.is_complete:
        cause = f"These conflict: {names(result.conflicts)}" if result.conflicts else ""
        return ActionResult(f"{message} {cause or 'Some files cannot come back.'}", is_ok=False)
    return ActionResult(message)


def _take(form: Form) -> ActionResult:
    if not form.version:
        raise invalid("there is no change to take", "load the page again")
    task, branch = form.task_id(), form.branch.strip() or None
    taken = take(task, branch=branch, fix=form.choice == "fix", version=form.version)
    if taken.result != "taken":
        return ActionResult(f"{task.session} was not taken: {taken.reason}", False, taken.output)
    message = f"Took {task.session}" + (f" onto the branch {branch}." if branch else ".")
    message += " Its check passed on the result." if taken.check else " It has no check."
    if taken.left and taken.left.ignored:
        message += f" Left out, as git ignores them: {names(taken.left.ignored)}"
    return ActionResult(message, go=link("tasks"))


def _drop(form: Form) -> ActionResult:
    dropped = drop.drop(form.task_id())
    kept = {"kept": "You can restore it for a week.", "in_real_tree": "Its changes stay."}
    message = f"Dropped {dropped.task.session}. {kept.get(dropped.work, '')}"
    return ActionResult(message, go=form.choice and link("tasks"))


def _restore(form: Form) -> ActionResult:
    drop.restore(task := form.task_id())
    return ActionResult(f"Restored {task.session}.")


def _grant(form: Form) -> ActionResult:
    verdict = rights.allow(form.task_id().agent, form.choice)
    if verdict.refusal:
        raise verdict.refusal
    return ActionResult(f"Added to the policy: {verdict.rule}. Reply, to let the task try again.")


def _open_port(form: Form) -> ActionResult:
    key = form.task_id(), form.as_number()
    if earlier := OPEN_PORTS.pop(key, None):
        earlier.close()
    if form.choice == "close":
        return ActionResult(f"Closed port {key[1]}.")
    OPEN_PORTS[key] = OpenPort(*key)
    return ActionResult(f"Opened port {key[1]}. The sandbox stays awake until you close it.")


def _own_memory() -> MemoryScope:
    return MemoryScope(require(), "", everywhere=True)


def _decide_lesson(form: Form) -> ActionResult:
    if form.choice not in ("accepted", "rejected"):
        raise invalid("a lesson is accepted or rejected")
    lessons.decide(
        _own_memory(), form.name, form.choice, form.text.strip() or "reviewed in ctx web"
    )
    return ActionResult(f"The lesson is {form.choice}.")


def _mark_read(form: Form) -> ActionResult:
    scope = _own_memory()
    for message in mail.list_messages(scope.store, mail.own_mailboxes(scope)):
        if message.id == form.name:
            mail.claim(message)
    return ActionResult("Marked as read.")


_ACTIONS: dict[str, Callable[[Form], ActionResult]] = {
    "new": _new,
    "branch": _branch,
    "answer": _answer,
    "reply": _reply,
    "stop": _stop,
    "sync": _sync,
    "rewind": _rewind,
    "take": _take,
    "drop": _drop,
    "restore": _restore,
    "grant": _grant,
    "port": _open_port,
    "lesson": _decide_lesson,
    "read": _mark_read,
}


def perform(name: str, fields: dict[str, Any]) -> ActionResult:
    if name not in _ACTIONS:
        raise CtxError("ENOENT", "there is no such action")
    return _ACTIONS[name](frames.convert(fields, Form, "the form"))
