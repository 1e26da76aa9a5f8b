"""The queue of background jobs for agents.

A job is the file job/AGENT/STATE/ID.md in the user's memory store. It changes state by a rename, so
when several processes try at once, only one succeeds.
"""

import os
import time
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import ApprovalRequest
from cortexfs.abi.limits import too_large
from cortexfs.abi.names import is_name
from cortexfs.abi.requests import Approve, Decision, RunOptions
from cortexfs.abi.transcript import is_in_words, question_text
from cortexfs.build_variables import own_variables
from cortexfs.client.object_folders import check_agent
from cortexfs.host import files
from cortexfs.inbox.job_folders import (
    FINAL,
    ORDER,
    PENDING,
    STATES,
    UNSEEN,
    ids_in,
    open_jobs,
    top_folder,
)
from cortexfs.inbox.mail import ordered_id
from cortexfs.memory import records
from cortexfs.memory.scope import MemoryScope
from cortexfs.service import sockets
from cortexfs.service.instance import Instance

# The schedule of a repeating job, and the job of which a job is a repetition.
_REPETITION = ("every", "repeats")
_FIELD_NAMES = {"from_ref": "from"}
_MAX_DEPTH = 4
_POLL_SECONDS = 0.05
_WAKE_SECONDS = 2


class Job(NamedTuple):
    """A job, with the state that it had when it was looked up."""

    folder: str
    """The folder that holds all the jobs of its agent."""
    id: str
    state: str

    @property
    def agent(self) -> str:
        return os.path.basename(self.folder)

    @property
    def session(self) -> str:
        """The session that it runs in. A task's job names one, and any other has its own."""
        return self._session_in(self.read()[0])

    def _session_in(self, fields: records.Fields) -> str:
        named = records.line_of(fields, "session")
        return named if is_name(named) else f"job-{self.id}"

    @property
    def file(self) -> str:
        return f"{self.folder}/{self.state}/{self.id}.md"

    def read(self) -> tuple[records.Fields, str]:
        """Return the job's fields and its task, even if it has since moved to a later state."""
        for state in ORDER[ORDER.index(self.state) :]:
            if text := files.read_text(self._replace(state=state).file):
                fields, task = records.parse(text)
                return fields, task.strip("\n")
        return {}, ""

    def check_size(self) -> None:
        """Raise if `read` gives only the start of its file, which may have been written by hand."""
        with suppress(FileNotFoundError):
            if os.path.getsize(self.file) > files.MAX_BYTES:
                raise too_large("the job's file", files.MAX_BYTES)

    def result(self) -> str:
        return files.read_text(f"{self.folder}/result/{self.id}.md").removesuffix("\n")

    def as_json(self) -> dict[str, Any]:
        """Return the job as the object that `--json` prints."""
        fields, task = self.read()
        result = {"id": self.id, "agent": self.agent, "state": self.state}
        result["session"] = self._session_in(fields)
        result |= {key: records.line_of(fields, key) for key in ("time", "author")}
        result |= {key: records.line_of(fields, key) for key in _REPETITION if key in fields}
        result["directory"] = str(fields.get("workspace") or fields.get("directory") or "")
        return result | {"task": task, "result": None if self.state in PENDING else self.result()}

    def move_to(self, state: str) -> "Job | None":
        """Move the job to `state`. Return None if another process changed its state first."""
        moved = self._replace(state=state)
        return moved if files.move(self.file, moved.file) else None

    def finish(self, state: str, result: str) -> None:
        """Store the result, move the job to a final state, and mark it as not yet seen."""
        files.write(f"{self.folder}/result/{self.id}.md", result.removesuffix("\n") + "\n")
        if os.path.exists(self.file):  # The user knows of one that they have cancelled.
            self.mark_unseen()
            self.move_to(state)

    def block(self, request: ApprovalRequest) -> None:
        """Store the call that needs approval, and wait for `answer`."""
        files.write(f"{self.folder}/request/{self.id}.json", frames.line(request))
        files.write(f"{self.folder}/result/{self.id}.md", question_text(request) + "\n")
        self.move_to("blocked")

    def request(self) -> ApprovalRequest | None:
        """Return the call at which the job was last blocked."""
        if not (data := files.read(f"{self.folder}/request/{self.id}.json")):
            return None
        return frames.convert(frames.parse_object(data, "it"), ApprovalRequest, "its request")

    def last_answer(self) -> Approve | None:
        data = files.read(f"{self.folder}/answer/{self.id}.json")
        return (
            frames.convert(frames.parse_object(data, "it"), Approve, "its answer") if data else None
        )

    @property
    def unseen(self) -> bool:
        return self.state in FINAL and os.path.exists(f"{self.folder}/{UNSEEN}/{self.id}")

    def how_to_answer(self) -> str:
        if (request := self.request()) and is_in_words(request):
            return f"answer with: ctx task answer {self.agent}/{self.session} TEXT"
        return f"answer with: ctx job approve {self.id}, or ctx job deny {self.id} REASON"

    def mark_unseen(self) -> None:
        files.write(f"{self.folder}/{UNSEEN}/{self.id}", "", durable=False)

    def mark_seen(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/{UNSEEN}/{self.id}")


def list_jobs(
    instance: Instance, agent: str = "", states: tuple[str, ...] = STATES, last: int | None = None
) -> list[Job]:
    """Return the jobs of one agent or of all, oldest first. `last` limits the finished ones."""
    top, found = top_folder(instance), {}
    for name in [agent] if agent else files.visible_names(top):
        for state in (state for state in ORDER if state in states):
            for job_id in ids_in(f"{top}/{name}/{state}", last if state in FINAL else None):
                found[job_id] = Job(f"{top}/{name}", job_id, state)
    if last is not None:
        finished = sorted((job.id for job in found.values() if job.state in FINAL), reverse=True)
        for job_id in finished[last:]:
            del found[job_id]
    return [found[job_id] for job_id in sorted(found)]


def of_session(instance: Instance, agent: str, session: str) -> list[Job]:
    """Return the jobs of one session that have not finished or not been seen, oldest first."""
    found = []
    for job_id in open_jobs(instance, agent):
        with suppress(CtxError):  # Its file was removed by hand.
            if session_of(instance, agent, job_id) == session:
                found.append(find(instance, job_id, agent))
    return found


@lru_cache(4096)
def session_of(instance: Instance, agent: str, job_id: str) -> str:
    """Return a job's session. It never changes, and a command may ask for each of many tasks."""
    return find(instance, job_id, agent).session


def find(instance: Instance, job_id: str, agent: str = "") -> Job:
    """Return the job of that id. It is found sooner if its agent is given."""
    top = top_folder(instance)
    if is_name(job_id):
        for name in [agent] if agent else files.visible_names(top):
            for state in ORDER:
                if os.path.exists((job := Job(f"{top}/{name}", job_id, state)).file):
                    return job
    raise CtxError("ENOENT", f"there is no job {job_id[:80]}", "list them with: ctx job ls")


def wake(instance: Instance, agent: str) -> None:
    """Make an agent check its jobs, which its runtime does whenever a connection ends."""
    check_agent(instance, agent)
    sockets.connect(instance.socket(f"agent/{agent}")).close()


def wake_all(instance: Instance) -> None:
    for agent in {job.agent for job in list_jobs(instance, states=PENDING)}:
        with suppress(CtxError, OSError):  # `ctx job wait` reports the reason later.
            wake(instance, agent)


def depth_of(fields: records.Fields) -> int:
    """Return the job's depth: 0 if the user added it, and one more for each agent since."""
    depth = records.line_of(fields, "depth")
    return int(depth) if depth.isdecimal() else 0


def option_fields(options: RunOptions) -> records.Fields:
    """Return the fields that store a run's options in a job. Its file spells a switch on or off."""
    fields: records.Fields = {}
    for name, value in options.chosen().items():
        if value != getattr(RunOptions(), name):
            if isinstance(value, bool):
                value = "on" if value else "off"
            fields[_FIELD_NAMES.get(name, name)] = value
    return fields


def options_of(fields: records.Fields) -> RunOptions:
    given: dict[str, Any] = {}
    for name, default in RunOptions().chosen().items():
        if value := fields.get(_FIELD_NAMES.get(name, name)):
            is_switch = default is None or default is False
            given[name] = value != "off" if is_switch else value
    try:
        return msgspec.convert(given, RunOptions, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"the job's options cannot be read: {error}", "add it again") from None


def current_location() -> records.Fields:
    """Return the fields that make a job run as if the user had started it in this directory."""
    return {"directory": os.getcwd(), "env": own_variables()}


def add(
    scope: MemoryScope, agent: str, task: str, location: records.Fields, parent: str = ""
) -> Job:
    """Queue a job and wake its agent.

    `location` holds the fields that say where it runs: those of the current directory, or a
    `workspace`. `parent` is the session that adds the job, if any. A job with the field `every`
    is not run itself: `repeat` queues copies of it.
    """
    check_agent(scope.instance, agent)
    task, depth = records.checked(task, "the task"), int(bool(scope.agent))
    if parent.startswith("job-"):
        with suppress(CtxError):
            depth += depth_of(find(scope.instance, parent.removeprefix("job-")).read()[0])
    # An agent that a job has called has a session of its own, so it states its depth.
    if (depth := max(depth, location.get("depth", 0))) > _MAX_DEPTH:
        raise CtxError("EDQUOT", f"jobs may add jobs only {_MAX_DEPTH} deep")
    return _store(scope.instance, agent, {"author": scope.author, **location, "depth": depth}, task)


def _store(instance: Instance, agent: str, fields: records.Fields, task: str) -> Job:
    state = "repeating" if "every" in fields else "waiting"
    job = Job(f"{top_folder(instance)}/{agent}", ordered_id(), state)
    identity = {"id": job.id, "kind": "job", "time": records.timestamp()}
    text = records.render(identity | fields | identity, task)
    if len(text.encode(errors="replace")) > files.MAX_BYTES:
        raise too_large("the job's file", files.MAX_BYTES)
    files.write(job.file, text)
    if state == "waiting":
        with suppress(CtxError, OSError):  # The job is stored, and runs at the next wake.
            wake(instance, agent)
    return job


def repeat(instance: Instance, job_id: str) -> tuple[Job, bool]:
    """Queue a copy of a job, unless the last one has not ended. Returns it, and if it is new."""
    job = find(instance, job_id)
    job.check_size()
    fields, task = job.read()
    if fields.pop("every", None) and job.state != "repeating":
        raise CtxError("ESRCH", f"the job {job.id} was cancelled", "remove its line: crontab -e")
    check_agent(instance, job.agent)
    for other in list_jobs(instance, job.agent, (*PENDING, "blocked")):
        if job.id in (other.id, records.line_of(other.read()[0], "repeats")):
            return other, False
    return _store(instance, job.agent, fields | {"repeats": job.id}, task), True


def answer(instance: Instance, job_id: str, decision: Decision, text: str = "") -> None:
    """Decide the call that a blocked job waits for, and wake its agent."""
    job = find(instance, job_id)
    request = job.request()
    if job.state != "blocked" or not request:
        raise CtxError("ESRCH", f"the job {job.id} waits for no approval: it is {job.state}")
    decided = Approve(request.run, request.id, decision, text)
    files.write(f"{job.folder}/answer/{job.id}.json", frames.line(decided))
    if job.move_to("running"):
        wake(instance, job.agent)


def cancel(instance: Instance, job_id: str) -> Job:
    while (job := find(instance, job_id)).state not in FINAL:
        if job.move_to("cancelled") and job.state == "running":
            with suppress(CtxError):
                wake(instance, job.agent)
    return job


def wait(instance: Instance, job_id: str, seconds: float | None) -> Job:
    """Wait until the job has finished or is blocked, for at most `seconds`, and return it."""
    if find(instance, job_id).state == "repeating":
        raise CtxError("EINVAL", f"the job {job_id} repeats, and never ends", "see: ctx job ls")
    began, woken = time.monotonic(), 0.0
    while (job := find(instance, job_id)).state in PENDING:
        if seconds is not None and time.monotonic() - began >= seconds:
            cause = f"the job {job_id} is still {job.state} after {seconds:g} seconds"
            raise CtxError("ETIMEDOUT", cause, "wait again, or: ctx job cancel " + job_id)
        if time.monotonic() - woken > _WAKE_SECONDS:  # The runtime may have died meanwhile.
            wake(instance, job.agent)
            woken = time.monotonic()
        time.sleep(_POLL_SECONDS)
    return job
