"""List runs, across agents and sessions."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import ToolCall, ToolResult
from cortexfs.abi.runtime_status import RunStatus
from cortexfs.abi.text import one_line
from cortexfs.agents.sessions import run_records
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.run_records import Outcome, RunRecord, Spending
from cortexfs.agents.sessions.session import EVENTS, Session
from cortexfs.host import files
from cortexfs.operations.live_runs import agent_names, live_runs
from cortexfs.operations.task_ids import is_in_project
from cortexfs.service.instance import Instance, require


class ListedRun(RunRecord, kw_only=True):
    """A run's record, with where it ran and what has become of it since."""

    agent: str
    session: str
    project: str
    outcome: Outcome | None = None
    """What the user did with the work in its private copy."""


class RunTotal(Spending, kw_only=True):
    """The sum of some runs."""

    runs: int = 0


class RunCall(NamedTuple):
    """A tool call of a run, with its result if it has one."""

    call: ToolCall
    result: ToolResult | None


def _is_still_blocked(instance: Instance, agent: str, session: Session) -> bool:
    """Whether a session's last run still waits. It does not, once its job has been cancelled."""
    from cortexfs.inbox import jobs  # It loads memory.

    if any(job.state != "cancelled" for job in jobs.of_session(instance, agent, session.name)):
        return True
    return all(
        job.session != session.name for job in jobs.list_jobs(instance, agent, ("cancelled",))
    )


def _runs_of(
    instance: Instance, agent: str, session: Session, live: Sequence[RunStatus], first: str
) -> Iterator[ListedRun]:
    """Yield a session's runs that began at the time `first` or later, newest first."""
    project, outcomes = session.get("workspace"), None
    for number, record in enumerate(run_records.newest_first(session)):
        if record.time < first:
            return
        fields = msgspec.structs.asdict(record)
        run = ListedRun(**fields, agent=agent, session=session.name, project=project)
        if run.question and (number or not _is_still_blocked(instance, agent, session)):
            run.question = None
        if run.copy:
            if outcomes is None:
                outcomes = run_records.outcomes(session)
            run.outcome = run_records.outcome_of(record, outcomes)
        for status in live:
            if not run.end and (status.session, status.id) == (session.name, run.id):
                run.status, run.question = "running", status.question
        yield run


def _sessions(instance: Instance, agent: str, name: str, since: float) -> Iterator[Session]:
    directory = SessionDirectory.of(instance, agent)
    for session in map(directory.session, [name] if name else directory.newest_first(since)):
        journal = f"{session.files.folder}/{EVENTS}"
        if os.path.exists(journal) and os.stat(journal).st_mtime >= since:
            yield session


def list_runs(
    agent: str = "",
    *,
    days: float = 0,
    project: str = "",
    session: str = "",
    status: Sequence[str] = (),
    group: str = "",
) -> list[ListedRun]:
    """Return the runs that fit all that is given, oldest first.

    `days` is how far back to look, and older runs are not read. `project` is a folder.
    """
    instance = require()
    since = max(0, time.time() - days * 86400) if days else 0
    first = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since))
    project = project and os.path.realpath(project)
    found: list[ListedRun] = []
    for name in [agent] if agent else agent_names():
        with files.if_readable():
            live = live_runs(instance, name)
            for stored in _sessions(instance, name, session, since):
                if not project or is_in_project(stored.get("workspace"), project):
                    found += _runs_of(instance, name, stored, live, first)
    if status:
        found = [run for run in found if run.status in status]
    if group:
        found = [run for run in found if run.group == group]
    return sorted(found, key=lambda run: (run.time, run.seq))


def total(runs: Sequence[ListedRun]) -> RunTotal:
    """Sum runs up. A called agent's usage counts once, though its caller's record has it too."""
    ids, result = {run.id for run in runs}, RunTotal(runs=len(runs))
    for run in runs:
        if ids.isdisjoint(run.ancestors):
            result.add(run)
    return result


def find_run(runs: Sequence[ListedRun], prefix: str) -> ListedRun:
    """Return the one run that has this id, or an id that starts so."""
    matching = [run for run in runs if run.id == prefix]
    matching = matching or [run for run in runs if run.id.startswith(prefix)]
    if len(matching) != 1:
        cause = "several runs match" if matching else "there is no agent or run"
        raise CtxError("ENOENT", f"{cause} {one_line(prefix, 80)}", "list them: ctx agent runs")
    return matching[0]


def calls_of(run: ListedRun) -> list[RunCall]:
    events = SessionDirectory.of(require(), run.agent).session(run.session).events_of(run.id)
    results = {event.id: event for event in events if isinstance(event, ToolResult)}
    return [
        RunCall(event, results.get(event.id)) for event in events if isinstance(event, ToolCall)
    ]
