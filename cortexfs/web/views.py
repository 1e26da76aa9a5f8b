"""The pages, apart from those with diffs. Each takes its URL's query, and returns HTML."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import DEFAULT_AGENT, check_name
from cortexfs.agents.prompt.context import body_of
from cortexfs.client import model_catalog
from cortexfs.guard import database as guard_database
from cortexfs.memory.records import timestamp
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.query import search
from cortexfs.operations import rights
from cortexfs.operations.inbox import inbox as waiting_items
from cortexfs.operations.new_tasks import installed_workers
from cortexfs.operations.open_ports import OpenPort
from cortexfs.operations.previews import next_request
from cortexfs.operations.prompt_cache import cache_report
from cortexfs.operations.screens import session_screen
from cortexfs.operations.task_details import TaskDetails, details
from cortexfs.operations.task_ids import TaskId
from cortexfs.operations.task_list import ACTIVE, ListedTask, describe, list_tasks
from cortexfs.operations.usage import days_ago, usage_report
from cortexfs.sandbox.workspace_paths import workspace_for
from cortexfs.service.instance import require
from cortexfs.web.rendering import render

Query = Mapping[str, str]

OPEN_PORTS: dict[tuple[TaskId, int], OpenPort] = {}
_STEPS, _CLOSED_TASKS, _GUARD_EVENTS, _HITS, _GROUPS = 100, 200, 30, 10, 12
_PERIODS = (7, 30, 90)
_SERVER_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0):([0-9]{4,5})\b")


def task_named(query: Query) -> TaskId:
    agent, _, session = query.get("task", "").partition("/")
    return TaskId(check_name(agent, "agent"), check_name(session, "task"))


def number_in(query: Query, name: str, default: int = 0) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text := query.get(name) or str(default)):
        raise invalid(f"the {name} is not a number")
    return int(text)


def row_of(task: TaskId) -> ListedTask:
    if not (found := describe([task])):
        raise CtxError("ENOENT", f"there is no task {task}", "it may have been removed")
    return found[0]


def summary(query: Query) -> dict[str, Any]:
    """Return what every page needs for its title and its notifications."""
    waiting = [
        {"id": str(task.id), "name": task.name, "state": task.state, "text": task.last_words}
        for task in list_tasks()
        if task.state not in ACTIVE
    ]
    version = row_of(task_named(query)).version if "task" in query else ""
    return {"waiting": waiting, "version": version}


def tasks(query: Query) -> str:
    instance, found = require(), list_tasks(include_closed="all" in query)
    closed = []
    if "all" in query:
        listed = {task.id for task in list_tasks()}
        closed = sorted(
            (t for t in found if t.id not in listed), key=lambda t: t.time, reverse=True
        )
        found = [task for task in found if task.id in listed]
    projects = [task.project for task in found if task.project]
    with suppress(CtxError, OSError):  # It may have been started in the home directory.
        projects.insert(0, workspace_for(instance, os.getcwd()))
    return render(
        "tasks.html",
        asking=[task for task in found if task.question],
        waiting=[task for task in found if task.state not in ACTIVE and not task.question],
        active=[task for task in found if task.state in ACTIVE],
        closed=closed[:_CLOSED_TASKS] if "all" in query else None,
        projects=list(dict.fromkeys(projects)),
        workers=installed_workers(instance),
        default_worker=DEFAULT_AGENT,
        models=model_catalog.all_refs(instance),
    )


def _likely_port(found: TaskDetails) -> str:
    """Return the last port that the task has spoken of."""
    texts = [step.text + "".join(c.result or "" for c in step.calls) for step in found.steps[-20:]]
    ports: list[str] = _SERVER_ADDRESS.findall(" ".join(texts))
    return ports[-1] if ports else ""


def _open_ports(task: TaskId) -> dict[int, str]:
    for key, port in list(OPEN_PORTS.items()):
        if not port.is_open():
            OPEN_PORTS.pop(key, port).close()
    return {number: port.url for (owner, number), port in OPEN_PORTS.items() if owner == task}


def steps(query: Query) -> str:
    found = details(task := task_named(query))
    verdicts = []
    with suppress(CtxError):  # The agent may have been removed.
        verdicts = [rights.check(task.agent, right) for right in found.refused]
    return render(
        "steps.html",
        task=found.task,
        found=found,
        steps=found.steps if "all" in query else found.steps[-_STEPS:],
        refused=[verdict for verdict in verdicts if verdict.refusal],
        cache=cache_report(*task, found.steps[-1].run) if found.steps else None,
        likely_port=_likely_port(found),
        open_ports=_open_ports(task),
    )


def terminal(query: Query) -> str:
    task = row_of(task_named(query))
    screen = session_screen(*task.id, rows=40, columns=120)
    return render("terminal.html", task=task, screen=screen)


def request(query: Query) -> str:
    task = row_of(task_named(query))
    preview = None if task.program else next_request(*task.id)
    return render("request.html", task=task, preview=preview, body_of=body_of)


def usage(query: Query) -> str:
    if (days := number_in(query, "days", _PERIODS[0])) not in _PERIODS:
        raise invalid(f"the period must be one of {_PERIODS} days")
    report = usage_report("day", days)
    dates = [days_ago(count) for count in reversed(range(days))]
    groups = {by: usage_report(by, days).groups for by in ("project", "agent", "model")}
    return render(
        "usage.html",
        report=report,
        days=days,
        periods=_PERIODS,
        daily=dates,
        costs=[(sums and sums.cost) or 0 for sums in map(report.days.get, dates)],
        tokens=[sums.tokens if sums else 0 for sums in map(report.days.get, dates)],
        groups={by: dict(list(sums.items())[:_GROUPS]) for by, sums in groups.items()},
    )


def inbox(query: Query) -> str:
    instance, found, words = require(), waiting_items(), query.get("q", "").strip()
    with guard_database.open_database(instance) as db:
        events = db.events()[-_GUARD_EVENTS:]
    scope = MemoryScope(instance, "", everywhere=True)
    return render(
        "inbox.html",
        lessons=[item for item in found.items if item.kind == "lesson"],
        messages=[item for item in found.items if item.kind == "message"],
        warnings=found.warnings,
        repairs=[(timestamp(int(event.time * 1e9)), event) for event in reversed(events)],
        words=words,
        hits=search(scope, words, _HITS).hits if words else [],
    )
