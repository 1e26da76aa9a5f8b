"""List tasks: what each is doing, what it has changed, and what it needs.

A listing reads no old run. Its tasks are found from what is open: the runtimes' status files, the
jobs that have not finished or not been seen, and the private copies whose work waits.

Loading the modules that read a session takes longer than all the rest. So what `task_rows` has read
of each listed task is cached, until the session's files or its jobs change.
"""

import itertools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cortexfs import __version__
from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import is_name, socket_key
from cortexfs.abi.session_layout import EVENTS, INDEX, sessions_folder
from cortexfs.abi.text import age, plural
from cortexfs.copies import summary
from cortexfs.host import files
from cortexfs.inbox import job_folders
from cortexfs.operations.task_ids import TaskId, agents_with_tasks, is_in_project
from cortexfs.service import status_files
from cortexfs.service.instance import Instance, require

ACTIVE = ("queued", "working")
_OUTCOMES = {"applied": "taken", "branched": "on a branch", "discarded": "dropped"}
_ORDER = {"asks": 0, "idle": 1, "done": 2, "failed": 2, "stopped": 2, "working": 3, "queued": 4}


class ListedTask(NamedTuple):
    """A task, as `ctx task ls --json` prints it."""

    name: str
    """Its session's name, or AGENT/SESSION if the listing has that name twice."""
    agent: str
    session: str
    project: str
    program: str | None
    """The coding agent that does it, or None for the agent's own loop or a plain command."""
    model: str | None
    group: str | None
    state: str
    """`queued`, `working`, `asks`, `idle`, `done`, `failed` or `stopped`."""
    time: str
    """When it asked or ended, or else when it began."""
    check: str | None
    """`passed`, `failed`, `stale` or None."""
    cost: float | None
    is_cost_lower_bound: bool
    is_cost_reported: bool
    question: str | None
    question_id: str | None
    takes_yes: bool
    """Whether its question is one that `yes` and `no` decide."""
    takes_project: bool
    """Whether it asks for a right, which the answer `project` adds to the project's file."""
    last_words: str
    outcome: str | None
    """`applied`, `branched` or `discarded`, once the user has decided on its last run's work."""
    files: int
    added: int | None = None
    removed: int | None = None
    merges: str | None = None
    """`clean` or `conflict`, if it has a private copy with changes."""
    version: str = ""
    """It changes whenever the files of its private copy do."""
    overlaps: dict[str, list[str]] | None = None
    """The files that it shares with each other waiting task. Attempts of one group do not count."""

    @property
    def id(self) -> TaskId:
        return TaskId(self.agent, self.session)

    def shown_state(self) -> str:
        """Return its state, with how long it has asked, or what has become of its work."""
        if self.state == "asks" and self.time:
            return f"asks ({age(self.time)})"
        return f"{self.state}, {_OUTCOMES[self.outcome]}" if self.outcome else self.state

    def change(self) -> str:
        """Return the size of its change, or "" if it has none."""
        if self.added or self.removed:
            return f"+{self.added} -{self.removed}"
        return plural(self.files, "file") if self.files else ""

    def summary(self) -> str:
        """Return what `ls` says of it, in a few words."""
        check = self.check and f"check {self.check}"
        conflict = "merges with a conflict" if self.merges == "conflict" else ""
        return ", ".join(filter(None, (self.state, check, self.change(), conflict)))


class OpenWork:
    """What is open for each of the user's tasks, at one moment."""

    def __init__(self, instance: Instance, job_sessions: dict[str, str]) -> None:
        """`job_sessions` has the sessions of the jobs that were met before, by job."""
        self.runs: dict[TaskId, dict[str, Any]] = {}
        """The status of the run in progress."""
        self.jobs: dict[TaskId, dict[str, str]] = defaultdict(dict)
        """The state of each open job, by its id."""
        for agent in agents_with_tasks(instance):
            # A job is `running` for longer than its run, so in this order neither is missed.
            for job_id, state in job_folders.open_jobs(instance, agent).items():
                if session := job_sessions.get(job_id) or _session_of(instance, agent, job_id):
                    self.jobs[TaskId(agent, session)][job_id] = state
            status = status_files.read(instance.status_folder(), socket_key(f"agent/{agent}"))
            for run in status.get("runs", ()):
                if run.get("is_task"):
                    self.runs.setdefault(TaskId(agent, run["session"]), run)

    def job_sessions(self) -> dict[str, str]:
        return {job: task.session for task, ids in self.jobs.items() for job in ids}

    def sign_of(self, task: TaskId) -> object:
        """Return a value that changes when a task's run or jobs come to another state."""
        run = self.runs.get(task, {})
        return self.jobs.get(task), [
            run.get(key) for key in ("id", "question", "refused", "is_idle")
        ]


def _session_of(instance: Instance, agent: str, job_id: str) -> str:
    from cortexfs.inbox import jobs

    with suppress(CtxError):  # Its file was removed by hand.
        return jobs.session_of(instance, agent, job_id)
    return ""


class _Listing:
    """One look at the tasks."""

    def __init__(self) -> None:
        self.instance = instance = require()
        self._file = f"{instance.private()}/tasks.json"
        self._cache: dict[str, Any] = {}
        with suppress(OSError, ValueError), open(self._file, "rb") as file:
            self._cache = json.load(file)
        if not isinstance(self._cache, dict) or self._cache.get("version") != __version__:
            self._cache = {"version": __version__, "jobs": {}, "rows": {}}
        self._rows: dict[str, Any] = dict(self._cache["rows"])
        self.open = OpenWork(instance, self._cache["jobs"])
        self._changes: dict[str, summary.ChangeSummary | None] = {}

    def _stamp(self, task: TaskId) -> str:
        parts = [repr(self.open.jobs.get(task))]
        for name in (EVENTS, "context"):
            with suppress(FileNotFoundError):
                parts.append(files.stamp(os.stat(f"{task.folder(self.instance)}/{name}")))
        return " ".join(parts)

    def row(self, task: TaskId) -> dict[str, Any]:
        stamp, run = self._stamp(task), self.open.runs.get(task)
        cached_stamp, cached = self._rows.get(str(task), ("", {}))
        if stamp == cached_stamp and not run:
            return dict(cached)
        from cortexfs.operations import task_rows

        row, can_be_kept = task_rows.read(self.instance, task, run, self.open.jobs.get(task, {}))
        self._rows[str(task)] = [stamp if can_be_kept else "", row]
        return dict(row)

    def save(self, tasks: Iterable[TaskId]) -> None:
        """Keep the rows of these tasks, and forget the others."""
        rows = {key: self._rows[key] for key in map(str, tasks) if key in self._rows}
        cache = {"version": __version__, "jobs": self.open.job_sessions(), "rows": rows}
        if cache != self._cache:
            with suppress(OSError):  # On a full disk, the user most needs to see what to drop.
                files.replace(self._file, json.dumps(cache).encode(), durable=False, mode=0o600)

    def change(self, copy: str) -> summary.ChangeSummary | None:
        if copy not in self._changes:
            self._changes[copy] = None
            with suppress(CtxError, OSError):  # `ctx task diff` says why it cannot be read.
                self._changes[copy] = summary.summarize(self.instance, copy)
        return self._changes[copy]

    def is_open(self, row: dict[str, Any]) -> bool:
        """Whether a task runs, or has something for the user."""
        jobs = self.open.jobs.get(_id_of(row), {}).values()
        if "blocked" in jobs or (jobs and not row["outcome"]) or _id_of(row) in self.open.runs:
            return True
        if not row["copy"]:
            return False
        change = self.change(row["copy"])
        return change is None or change.is_waiting

    def task(self, row: dict[str, Any]) -> tuple[ListedTask, Sequence[str]]:
        """Return a task with its change, and the paths that wait in it."""
        copy, checked_version = row.pop("copy"), row.pop("checked_version")
        task = ListedTask(**row)
        if not copy or not (change := self.change(copy)):
            return task, ()
        if task.check and not task.outcome and change.version != checked_version:
            task = task._replace(check="stale")
        task = task._replace(files=change.files, added=change.added, removed=change.removed)
        return task._replace(merges=change.merges, version=change.version), change.paths

    def tasks(self, rows: Iterable[dict[str, Any]]) -> list[ListedTask]:
        found = dict(map(self.task, rows))
        overlaps, uses = _overlaps(found), Counter(task.session for task in found)
        return [
            task._replace(
                name=task.session if uses[task.session] == 1 else str(task.id),
                overlaps=overlaps.get(task.id, {}),
            )
            for task in found
        ]


def _overlaps(found: dict[ListedTask, Sequence[str]]) -> dict[TaskId, dict[str, list[str]]]:
    by_file: dict[tuple[str, str], list[ListedTask]] = defaultdict(list)
    for task, paths in found.items():
        for path in paths:
            by_file[task.project, path].append(task)
    overlaps: dict[TaskId, dict[str, list[str]]] = defaultdict(dict)
    for (_, path), tasks in by_file.items():
        for task, other in itertools.permutations(tasks, 2):
            if not task.group or task.group != other.group:
                overlaps[task.id].setdefault(other.session, []).append(path)
    return overlaps


def with_copies(instance: Instance) -> Iterator[TaskId]:
    """Yield the tasks whose private copies have files."""
    top = f"{instance.private()}/copies"
    for name in files.visible_names(top):
        if not name.startswith("temp-") and os.path.exists(f"{top}/{name}/checkpoints.db"):
            with suppress(OSError, ValueError), open(f"{top}/{name}/copy.json", "rb") as file:
                copy = json.load(file)
                yield TaskId(copy["agent"], copy["session"])


def _all_sessions(instance: Instance) -> list[TaskId]:
    found = []
    for agent in agents_with_tasks(instance):
        names = files.visible_names(f"{instance.home()}/{sessions_folder(agent)}")
        found += [TaskId(agent, name) for name in names if is_name(name) and name != INDEX]
    return found


def _open_rows(listing: _Listing, project: str, include_closed: bool) -> list[dict[str, Any]]:
    """Return the rows of the tasks that may be listed, and keep those of the open ones."""
    candidates = dict.fromkeys(
        [*listing.open.runs, *listing.open.jobs, *with_copies(listing.instance)]
    )
    closed = dict.fromkeys(_all_sessions(listing.instance) if include_closed else ())
    rows = list(filter(None, map(listing.row, candidates | closed)))
    listing.save(candidates)
    return [row for row in rows if not project or is_in_project(row["project"], project)]


def _id_of(row: dict[str, Any]) -> TaskId:
    return TaskId(row["agent"], row["session"])


def list_tasks(*, project: str = "", include_closed: bool = False) -> list[ListedTask]:
    """Return the tasks that run or have something for the user, with those that need them first.

    `project` is a folder, and by default all projects are listed.
    """
    listing = _Listing()
    rows = _open_rows(listing, project, include_closed)
    if not include_closed:
        rows = list(filter(listing.is_open, rows))
    return sorted(listing.tasks(rows), key=lambda task: (_ORDER[task.state], task.name))


def in_group(group: str, project: str, known: Sequence[TaskId]) -> list[TaskId]:
    """Return the tasks of a group: first those among `known`, and then any that are listed."""
    listing = _Listing()
    found = [task for task in known if listing.row(task).get("group") == group]
    for row in _open_rows(listing, project, include_closed=False):
        if row["group"] == group and _id_of(row) not in found and listing.is_open(row):
            found.append(_id_of(row))
    return found


def states(tasks: Sequence[TaskId]) -> dict[TaskId, str]:
    """Return the state of each task, or "" for a removed one. This looks at no copy."""
    listing = _Listing()
    return {task: listing.row(task).get("state", "") for task in tasks}


def describe(tasks: Sequence[TaskId]) -> list[ListedTask]:
    """Return these tasks in the order given, whatever their state. A removed one is left out."""
    listing = _Listing()
    return listing.tasks(filter(None, map(listing.row, tasks)))
