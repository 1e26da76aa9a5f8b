"""Jobs: job/AGENT/STATE/ID.md. A job changes its state by a rename, which only one can win."""

import os
import time
from contextlib import suppress
from typing import Any, NamedTuple

from cortexfs import relay
from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import is_name
from cortexfs.client.objects import existing_agent
from cortexfs.host import files
from cortexfs.inbox.messages import ordered_id
from cortexfs.memory import records
from cortexfs.memory.scope import MemoryScope, store_of
from cortexfs.service import sockets
from cortexfs.service.instance import Instance

# In the order that a job passes through, so that a reader who follows it misses none.
PENDING = ("waiting", "running")
STATES = (*PENDING, "done", "failed", "cancelled")
_MAX_DEPTH = 4
_POLL_SECONDS = 0.05
_WAKE_SECONDS = 2


class Job(NamedTuple):
    folder: str
    """That of its agent's jobs."""
    id: str
    state: str

    @property
    def agent(self) -> str:
        return os.path.basename(self.folder)

    @property
    def session(self) -> str:
        return f"job-{self.id}"

    @property
    def file(self) -> str:
        return f"{self.folder}/{self.state}/{self.id}.md"

    def read(self) -> tuple[records.Fields, str]:
        for state in STATES[STATES.index(self.state) :]:
            if text := files.read_text(self._replace(state=state).file):
                fields, task = records.parse(text)
                return fields, task.strip("\n")
        return {}, ""

    def result(self) -> str:
        return files.read_text(f"{self.folder}/result/{self.id}.md").removesuffix("\n")

    def facts(self) -> dict[str, Any]:
        fields, task = self.read()
        facts = {"id": self.id, "agent": self.agent, "state": self.state, "session": self.session}
        facts |= {key: records.line_of(fields, key) for key in ("time", "author")}
        facts["directory"] = str(fields.get("workspace") or fields.get("directory") or "")
        return facts | {"task": task, "result": None if self.state in PENDING else self.result()}

    def become(self, state: str) -> "Job | None":
        """None if someone else has changed its state first."""
        moved = self._replace(state=state)
        return moved if files.move(self.file, moved.file) else None

    def finish(self, state: str, result: str) -> None:
        files.write(f"{self.folder}/result/{self.id}.md", result.removesuffix("\n") + "\n")
        files.write(f"{self.folder}/unseen/{self.id}", "", durable=False)
        if not self.become(state):
            self.mark_seen()

    @property
    def unseen(self) -> bool:
        return self.state not in PENDING and os.path.exists(f"{self.folder}/unseen/{self.id}")

    def mark_seen(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/unseen/{self.id}")


def listed(instance: Instance, agent: str = "", states: tuple[str, ...] = STATES) -> list[Job]:
    """Oldest first."""
    top, found = f"{store_of(instance)}/job", {}
    for name in [agent] if agent else files.names(top):
        for state in states:
            for file in files.names(f"{top}/{name}/{state}"):
                if file.endswith(".md") and is_name(f"job-{file[:-3]}"):
                    found[file[:-3]] = Job(f"{top}/{name}", file[:-3], state)
    return [found[identity] for identity in sorted(found)]


def find(instance: Instance, identity: str) -> Job:
    top = f"{store_of(instance)}/job"
    for agent in files.names(top) if is_name(identity) else ():
        for state in STATES:
            if os.path.exists((job := Job(f"{top}/{agent}", identity, state)).file):
                return job
    raise CtxError("ENOENT", f"there is no job {identity[:80]}", "list them with: ctx job ls")


def wake(instance: Instance, agent: str) -> None:
    """A runtime looks at its jobs whenever a connection ends."""
    existing_agent(instance, agent)
    sockets.connect(instance.socket(f"agent/{agent}")).close()


def wake_all(instance: Instance) -> None:
    for agent in {job.agent for job in listed(instance, states=PENDING)}:
        with suppress(CtxError, OSError):  # `ctx job wait` says why, to whoever asks.
            wake(instance, agent)


def depth_of(fields: records.Fields) -> int:
    depth = records.line_of(fields, "depth")
    return int(depth) if depth.isdecimal() else 0


def here() -> records.Fields:
    """Where a person's job runs: as if they had run the agent from this directory."""
    return {"directory": os.getcwd(), "env": relay.environment()}


def add(view: MemoryScope, agent: str, task: str, setting: records.Fields, parent: str = "") -> Job:
    """`setting` is `here()`, or names a `workspace`. `parent` is the session that asks, if any."""
    existing_agent(view.instance, agent)
    task, depth = records.checked(task, "the task"), int(bool(view.agent))
    if parent.startswith("job-"):
        with suppress(CtxError):
            depth += depth_of(find(view.instance, parent.removeprefix("job-")).read()[0])
    if depth > _MAX_DEPTH:
        raise CtxError("EDQUOT", f"jobs may add jobs only {_MAX_DEPTH} deep")
    job = Job(f"{store_of(view.instance)}/job/{agent}", ordered_id(), "waiting")
    fields = {"id": job.id, "kind": "job", "time": records.moment(), "author": view.author}
    files.write(job.file, records.render(fields | setting | {"depth": depth}, task))
    with suppress(CtxError, OSError):  # It is stored, and runs at the agent's next wake.
        wake(view.instance, agent)
    return job


def cancel(instance: Instance, identity: str) -> Job:
    while (job := find(instance, identity)).state in PENDING:
        if job.become("cancelled") and job.state == "running":
            with suppress(CtxError):
                wake(instance, job.agent)
    return job


def wait(instance: Instance, identity: str, seconds: float | None) -> Job:
    began, woken = time.monotonic(), 0.0
    while (job := find(instance, identity)).state in PENDING:
        if seconds is not None and time.monotonic() - began >= seconds:
            cause = f"the job {identity} is still {job.state} after {seconds:g} seconds"
            raise CtxError("ETIMEDOUT", cause, "wait again, or: ctx job cancel " + identity)
        if time.monotonic() - woken > _WAKE_SECONDS:  # Its runtime may have died meanwhile.
            wake(instance, job.agent)
            woken = time.monotonic()
        time.sleep(_POLL_SECONDS)
    return job
