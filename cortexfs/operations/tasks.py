"""Answer a task, reply to it, wait for it, and stop it."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import ApprovalRequest
from cortexfs.abi.requests import Approve, Cancel, RunOptions
from cortexfs.abi.transcript import ON_SCREEN, approval_from, is_in_words, wanted_right
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions import further_folders, refused_hosts, task_options
from cortexfs.client.socket import SocketClient
from cortexfs.host import files
from cortexfs.inbox import jobs
from cortexfs.inbox.job_folders import FINAL, top_folder
from cortexfs.memory import records
from cortexfs.memory.scope import MemoryScope
from cortexfs.operations import questions, task_list
from cortexfs.operations.task_ids import TaskId
from cortexfs.operations.task_list import ACTIVE, ListedTask, OpenWork, describe
from cortexfs.operations.task_rows import TaskFacts
from cortexfs.service.instance import require

_POLL_SECONDS = 0.05
_GLANCE_SECONDS = 0.01
_WAKE_SECONDS = 2
_STOP_SECONDS = 30


def options_of(task: TaskId) -> RunOptions:
    """Return the options with which the task goes on. Without a check, the agent's applies."""
    return _options(TaskFacts.now(require(), task))


def _options(facts: TaskFacts) -> RunOptions:
    if facts.jobs and (facts.pending or not facts.records):
        return jobs.options_of(facts.jobs[-1].read()[0])
    return task_options.stored(facts.session)


def dismiss(task: TaskId) -> None:
    """Note that the user has seen how the task's jobs have ended."""
    for job in jobs.of_session(require(), *task):
        if job.unseen:
            job.mark_seen()


def _queue(facts: TaskFacts, text: str, given: RunOptions) -> None:
    fields: records.Fields = {"session": facts.session.name}
    if not facts.records and facts.jobs:  # Its first run has yet to settle where and who it is.
        fields = facts.jobs[0].read()[0]
    fields |= jobs.option_fields(_options(facts)) | jobs.option_fields(given)
    jobs.add(MemoryScope(facts.agent.instance, ""), facts.agent.name, text, fields)
    for job in facts.jobs:
        if job.unseen:
            job.mark_seen()


def _decide(facts: TaskFacts, question: ApprovalRequest, decided: Approve) -> None:
    if question.arguments.get(ON_SCREEN) and is_in_words(question):
        _say(facts, decided.text)
        return
    is_live = facts.live and facts.live.question
    job = facts.pending.id if facts.pending and not is_live else ""
    asked = questions.Question(facts.agent.name, facts.session.name, question, job)
    questions.answer(asked, decided.decision, decided.text)


def _decide_host(facts: TaskFacts, question: ApprovalRequest, decided: Approve) -> str:
    """The connection is long gone, so a yes holds for the session, and the task is told."""
    agent, right = facts.agent, refused_hosts.right_of(question)
    if decided.decision == "deny":
        refused_hosts.note_answer(facts.session, right, is_granted=False)
        if decided.text:
            _say(facts, f"You may not {wanted_right(question)}. {decided.text}")
        return ""
    warning = ""
    if decided.decision == "allow_project":
        warning = refused_hosts.allow_in_project(agent, facts.session.get("workspace"), right)
    if decided.decision == "allow_always":
        agent.allow(right)
    else:
        if warning or decided.decision != "allow_project":
            refused_hosts.note_answer(facts.session, right, is_granted=True)
        if facts.live:
            agent.touch_policy()
    agent.log(f"the user granted {right}: {decided.decision}")
    # A program that is working at its terminal will find out, or its user will tell it.
    is_in_use = facts.live and facts.live.takes_keys and not facts.live.is_idle
    if facts.last and facts.last.has_conversation and not is_in_use:
        _say(facts, f"You may now {wanted_right(question)}. Do again what was refused.")
    return warning


def _say(facts: TaskFacts, text: str, options: RunOptions | None = None) -> None:
    if not (facts.live and facts.live.takes_keys):
        _queue(facts, text, options or RunOptions())
        return
    if options and options != RunOptions():
        cause = f"{facts.session.name} is at its terminal, and keeps its options until it exits"
        raise invalid(cause, "leave them out")
    from cortexfs.operations.program_input import type_message

    task = TaskId(facts.agent.name, facts.session.name)
    type_message(task, text, closes_question=bool(facts.live.question))


def answer(task: TaskId, text: str, *, question_id: str = "") -> str:
    """Answer the task's question, and return a warning or "".

    For an approval or a host, `yes`, `always` and `no` decide, and for a host also `project`.
    With `question_id`, any other question than that one is left open.
    """
    facts = TaskFacts.now(require(), task)
    if not text.strip():
        raise invalid("the answer is empty", "write yes, no, or what the task should do")
    if not (question := facts.question()):
        remedy = f"to tell it something: ctx task reply {task.session} TEXT"
        raise CtxError("ESRCH", f"{task.session} has no open question", remedy)
    if question_id not in ("", question.id):
        raise CtxError("ESRCH", f"{task.session} now asks something else", "read that first")
    if refused_hosts.was_refused(question):
        return _decide_host(facts, question, approval_from(question, text))
    _decide(facts, question, approval_from(question, text))
    return ""


def reply(task: TaskId, text: str, options: RunOptions | None = None) -> None:
    """Go on with the task's program and conversation, once what it is doing has ended.

    It keeps its options, and `options` replace single ones. A call that waits for approval is
    denied with these words, and a question is answered with them.
    """
    facts, text = TaskFacts.now(require(), task), records.checked(text, "the reply")
    AgentDefinition.existing(facts.agent.instance, task.agent)
    if options:
        options = replace(options, mounts=further_folders.resolved(options.mounts, os.getcwd()))
    question = facts.question()
    if question and not refused_hosts.was_refused(question):
        _decide(facts, question, Approve(question.run, question.id, "deny", text))
    else:
        _say(facts, text, options)


def _stamps(folders: set[str]) -> list[str]:
    return [files.stamp(os.stat(folder)) for folder in folders if os.path.isdir(folder)]


def _pause(seconds: float, folders: set[str], before: list[str]) -> None:
    """Sleep, but not past the moment at which a job enters or leaves one of the folders."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(_GLANCE_SECONDS)
        if _stamps(folders) != before:
            return


def wait(tasks: Sequence[TaskId], seconds: float | None = None) -> list[ListedTask]:
    """Return the tasks once none is queued or working, or one of them asks."""
    instance, began = require(), time.monotonic()
    woken, job_sessions = began, dict[str, str]()
    signs: dict[TaskId, object] = {}
    states: dict[TaskId, str] = {}
    running = {f"{top_folder(instance)}/{task.agent}/running" for task in tasks}
    while True:
        stamps = _stamps(running)
        # Reading a task costs far more than seeing whether its state can have changed.
        work = OpenWork(instance, job_sessions)
        job_sessions = work.job_sessions()
        before, signs = signs, {task: work.sign_of(task) for task in tasks}
        if changed := [task for task in tasks if signs[task] != before.get(task)]:
            states |= task_list.states(changed)
        active = [task for task in tasks if states[task] in ACTIVE]
        if not active or "asks" in states.values():
            return describe(tasks)
        if seconds is not None and time.monotonic() - began >= seconds:
            names = ", ".join(task.session for task in active)
            cause = f"these have not ended after {seconds:g} seconds: {names}"
            raise CtxError("ETIMEDOUT", cause, "wait again, or: ctx task stop NAME")
        if time.monotonic() - woken > _WAKE_SECONDS:  # A full disk may have held the jobs up.
            signs.clear()
            for agent in {task.agent for task in active}:
                jobs.wake(instance, agent)
            woken = time.monotonic()
        # Each look takes time from the tasks, and while many work, the end is not near.
        _pause(_POLL_SECONDS * min(len(active), 5), running, stamps)


def stop(task: TaskId) -> bool:
    """End the task's run and its queued jobs, and keep its files. Returns False if it had none."""
    instance = require()
    facts = TaskFacts.now(instance, task)
    # The newest first, so that none gets its turn.
    unfinished = [job for job in reversed(facts.jobs) if job.state not in FINAL]
    for job in unfinished:
        jobs.cancel(instance, job.id).mark_unseen()  # It stays listed, as stopped.
    deadline = time.monotonic() + _STOP_SECONDS
    while TaskFacts.now(instance, task).live:
        if time.monotonic() > deadline:
            cause = f"{task.session} has not stopped after {_STOP_SECONDS} seconds"
            raise CtxError("ETIMEDOUT", cause, f"see: ctx agent log {task.agent}")
        # The run may have ended meanwhile.
        with suppress(CtxError), SocketClient(facts.agent.socket) as client:
            client.ask(Cancel(session=task.session))
        time.sleep(_POLL_SECONDS)
    return bool(unfinished or facts.live)
