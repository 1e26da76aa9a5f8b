"""Work out one task's state from its run records, its jobs and its runtime's status."""

from contextlib import suppress
from typing import Any

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import ApprovalRequest
from cortexfs.abi.runtime_status import RunStatus
from cortexfs.abi.text import one_line
from cortexfs.abi.transcript import is_about_network, is_in_words, question_text
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions import refused_hosts, run_records
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.run_records import RunRecord, Spending
from cortexfs.inbox import jobs
from cortexfs.inbox.job_folders import FINAL
from cortexfs.memory.records import line_of
from cortexfs.operations.live_runs import live_runs
from cortexfs.operations.task_ids import TaskId
from cortexfs.service.instance import Instance

_JOB_STATES = {"waiting": "queued", "running": "working", "cancelled": "stopped"}


class TaskFacts:
    """What is known of a task at one moment."""

    def __init__(
        self, instance: Instance, task: TaskId, live: RunStatus | None, open_jobs: list[jobs.Job]
    ) -> None:
        self.agent = AgentDefinition.named(instance, task.agent)
        self.session = SessionDirectory.of(instance, task.agent).session(task.session)
        self.live = live
        self.jobs = open_jobs
        self.records = [r for r in run_records.newest_first(self.session) if r.kind != "compaction"]
        self.last = self.records[0] if self.records else None
        self.pending = next((job for job in open_jobs if job.state not in FINAL), None)
        """The oldest job that has not finished."""

    @classmethod
    def now(cls, instance: Instance, task: TaskId) -> "TaskFacts":
        open_jobs = jobs.of_session(instance, *task)
        return cls(instance, task, _live_run(instance, task), open_jobs)

    def question(self) -> ApprovalRequest | None:
        """Return what the task asks. A call that waits comes before a host that was refused."""
        if self.live and self.live.question:
            return self.live.question
        if self.pending and self.pending.state == "blocked":
            return self.pending.request()
        if self.live:
            run, refused = self.live.id, self.live.refused
        elif self.last and not self.pending and self._can_go_on(self.last):
            run, refused = self.last.id, self.last.refused
        else:
            return None
        return next(iter(refused_hosts.questions(self.agent, self.session, run, refused)), None)

    def _can_go_on(self, record: RunRecord) -> bool:
        return record.has_conversation and record.status != "cancelled" and not self.outcome()

    def outcome(self) -> str | None:
        if not self.last or self.live or self.pending:
            return None
        return run_records.outcome_of(self.last, run_records.outcomes(self.session))

    def _job_without_run(self) -> jobs.Job | None:
        """Return the last job if it has ended before its run began, and nothing came after it."""
        if not self.jobs:
            return None
        job = self.jobs[-1]
        # A run's id starts with that of its job.
        if any(record.id.startswith(f"{job.id}.") for record in self.records):
            return None
        is_followed = self.last and self.last.time[:19] > line_of(job.read()[0], "time")[:19]
        return None if is_followed and not self._is_of_a_job(self.last) else job

    def _is_of_a_job(self, record: RunRecord | None) -> bool:
        return any(record and record.id.startswith(f"{job.id}.") for job in self.jobs)

    def state_and_words(self) -> tuple[str, str]:
        """Return the state, apart from any question, and what the task last said or did."""
        if self.live:
            return "idle" if self.live.is_idle else "working", self.live.last_words or self._task()
        if self.pending:
            return _JOB_STATES.get(self.pending.state, "asks"), self._task()
        if job := self._job_without_run():
            return _JOB_STATES.get(job.state, job.state), job.result() or job.read()[1]
        if not self.last:
            return "done", ""
        if self.last.status == "unfinished":
            return "failed", "the run was interrupted: its runtime or the mount stopped"
        if self.last.task_state == "failed":
            return "failed", self.last.error
        answer = self.session.get("latest.md") if self.last.has_conversation else ""
        # A run is still `blocked` once its job has been cancelled.
        return "stopped" if self.last.question else self.last.task_state, answer or self._task()

    def _task(self) -> str:
        if self.pending:
            return self.pending.read()[1]
        return self.last.task if self.last else ""

    def check(self) -> tuple[str | None, str]:
        """Return the last check's result, and the version of the copy on which it ran."""
        has_changed = False
        for record in self.records:
            if record.check:
                return "stale" if has_changed else record.check, record.checked_version
            has_changed = has_changed or bool(record.files and not record.copy)
        return None, ""


def _live_run(instance: Instance, task: TaskId) -> RunStatus | None:
    runs = live_runs(instance, task.agent)
    return next((run for run in runs if run.is_task and run.session == task.session), None)


def read(
    instance: Instance, task: TaskId, status: dict[str, Any] | None, job_states: dict[str, str]
) -> tuple[dict[str, Any], bool]:
    """Return a task's fields, or nothing if it is no task, and whether they may be cached."""
    open_jobs = []
    for job_id in job_states:
        with suppress(CtxError):
            open_jobs.append(jobs.find(instance, job_id, task.agent))
    live = msgspec.convert(status, RunStatus) if status else None
    facts = TaskFacts(instance, task, live, open_jobs)
    if facts.last and not (facts.last.end or live):  # It has begun since, or it was cut off.
        facts = TaskFacts.now(instance, task)
    last, fields = facts.last, facts.jobs[-1].read()[0] if facts.jobs else {}
    is_called = last and all(record.ancestors for record in facts.records)
    if is_called or not (facts.session.exists() or facts.jobs or facts.live):
        return {}, True
    state, words = facts.state_and_words()
    question, spent, (check, checked_version) = facts.question(), Spending(), facts.check()
    for record in facts.records:
        spent.add(record)
    time = (last.end or last.time) if last and not facts.pending else line_of(fields, "time")
    programs = (record.program for record in facts.records)
    row = {
        "name": task.session,
        "agent": task.agent,
        "session": task.session,
        "project": facts.session.get("workspace") or str(fields.get("workspace") or ""),
        "program": next(filter(None, programs), None) or line_of(fields, "program") or None,
        "model": (last and last.model) or line_of(fields, "model") or None,
        "group": line_of(fields, "group")
        or next((r.group for r in facts.records if r.group), None),
        "state": "asks" if question else state,
        "time": (question and question.time) or time,
        "check": None if state in ("queued", "working") else check,
        "cost": spent.cost and round(spent.cost, 9),
        "is_cost_lower_bound": "cost" in spent.lower_bounds,
        "is_cost_reported": spent.is_reported,
        "question": question and question_text(question),
        "question_id": question and question.id,
        "takes_yes": bool(question and not is_in_words(question)),
        "takes_project": bool(question and is_about_network(question)),
        "last_words": one_line(question_text(question) if question else words, 300),
        "outcome": facts.outcome(),
        "files": last.files if last and not last.copy else 0,
        "copy": facts.session.settings().copy,
        "checked_version": checked_version,
    }
    # Whether a refused host is a question also depends on the policy.
    has_hosts = last and any(right.startswith(("network:", "secret:")) for right in last.refused)
    is_settled = not (facts.live or has_hosts or (last and not last.end))
    return row, is_settled and [job.id for job in facts.jobs] == list(job_states)
