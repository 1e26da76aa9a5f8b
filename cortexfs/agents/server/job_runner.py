"""Running an agent's jobs, oldest first.

Jobs in private copies run in parallel, up to the agent's limit `jobs`. Those on the real tree take
turns, and so do those of one session.
"""

import os
from typing import TYPE_CHECKING

import msgspec

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import ApprovalRequest, Done, Error, Event, Said, Start
from cortexfs.abi.limits import MIB
from cortexfs.abi.names import fnv1a, socket_key
from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.notifier import TaskEvent
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.runs.run import Run
from cortexfs.agents.server.message_runs import submit_message
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.working_directory import with_workspace
from cortexfs.host.identity import Identity
from cortexfs.inbox.job_folders import PENDING, top_folder
from cortexfs.service import status_files
from cortexfs.service.activation import report

if TYPE_CHECKING:
    from cortexfs.inbox.jobs import Job

# A job that kills its runtime must not do so for ever.
_MAX_RUNS = 3
_CONTINUE = "A restart interrupted you. Finish the task, and repeat nothing that is already done."
_CUT_OFF = ("ECONNRESET", "ENOTCONN", "ECONNABORTED")


def _was_cut_off(events: list[Event]) -> bool:
    errors = (event.code in _CUT_OFF for event in events if isinstance(event, Error))
    return any(errors) or any(isinstance(e, Done) and e.status == "cancelled" for e in events)


def _outcome(events: list[Event]) -> tuple[str, str] | ApprovalRequest:
    done = next(event for event in events if isinstance(event, Done))
    if done.question:
        return done.question
    said = [e.content for e in events if isinstance(e, Said) and e.role == "assistant"]
    errors = [event.message for event in events if isinstance(event, Error)]
    state = {"ok": "done", "error": "failed", "cancelled": "cancelled"}[done.status]
    return state, (errors or said or [""])[-1]


def _default_parallel_jobs() -> int:
    """A job mostly waits for its model. Memory bounds them: one with its tests may take a GiB."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(32, max(4, memory // (1024 * MIB)))


class _RunningJob(msgspec.Struct):
    """A job that this process is doing."""

    job: "Job"
    session: str
    is_isolated: bool
    run: Run | None = None


class JobRunner:
    """Turns the agent's job files into runs. It lives as long as the runtime."""

    def __init__(self, runtime: Runtime, agent: AgentDefinition) -> None:
        self._runtime = runtime
        self._agent = agent
        self._started: dict[str, _RunningJob] = {}

    def poll(self) -> None:
        """Start the jobs whose turn has come, and stop those that have been cancelled."""
        for started in self._started.values():
            if started.run and not os.path.exists(started.job.file):
                started.run.scope.cancel()
        if os.path.isdir(f"{top_folder(self._agent.instance)}/{self._agent.name}"):
            try:
                self._start_jobs()
            except (CtxError, OSError) as error:
                self._agent.log(f"jobs are held up: {report(error).cause}")

    def _is_isolated(self, job: "Job", name: str) -> bool:
        session = SessionDirectory.of(self._agent.instance, self._agent.name).session(name)
        if session.exists():
            return bool(session.settings().copy)
        fields = job.read()[0]
        isolate = fields.get("isolate") or self._agent.read(AgentFile.isolate)
        return bool(fields.get("from")) or isolate != "off"

    def _start_jobs(self) -> None:
        from cortexfs.inbox import jobs  # Most agents never have a job.

        instance, name = self._agent.instance, self._agent.name
        pending = [j for j in jobs.list_jobs(instance, name, PENDING) if j.id not in self._started]
        if not pending:
            return
        limit = self._agent.read(AgentFile.limits).get("jobs") or _default_parallel_jobs()
        taken = {started.session for started in self._started.values()}
        taken |= {job.session for job in jobs.list_jobs(instance, name, ("blocked",))}
        # Only this process runs this agent, so a job that is `running` was cut off, or answered.
        for job in sorted(pending, key=lambda job: job.state != "running"):
            if len(self._started) >= limit:
                return
            if (session := job.session) in taken:
                continue
            taken.add(session)
            is_isolated = self._is_isolated(job, session)
            if not is_isolated and not all(s.is_isolated for s in self._started.values()):
                continue
            if claimed := job if job.state == "running" else job.move_to("running"):
                self._started[job.id] = _RunningJob(claimed, session, is_isolated)
                self._mark_unfinished()
                self._runtime.idle_timer.retain()
                self._runtime.nursery.start_soon(self._work, self._started[job.id])

    async def _work(self, started: _RunningJob) -> None:
        try:
            outcome = await self._perform(started)
            if isinstance(outcome, ApprovalRequest):
                started.job.block(outcome)
            else:
                started.job.finish(*outcome)
            self._notify(started, outcome)
        except Exception as error:
            # It is still `running`, and is tried again when the agent is next woken.
            self._agent.log(f"jobs are held up: {report(error).cause}")
            return
        finally:
            del self._started[started.job.id]
            self._runtime.idle_timer.release()
        self.poll()
        self._mark_unfinished()

    def _mark_unfinished(self) -> None:
        folder, key = self._agent.instance.status_folder(), socket_key(f"agent/{self._agent.name}")
        status_files.mark_unfinished(folder, key, is_on=bool(self._started))

    def _notify(self, started: _RunningJob, outcome: tuple[str, str] | ApprovalRequest) -> None:
        if started.run and any(isinstance(event, Start) for event in started.run.events):
            self._runtime.notify_end(started.run)
        elif isinstance(outcome, tuple) and outcome[0] == "failed":
            project = str(started.job.read()[0].get("workspace") or "")
            self._runtime.notify(TaskEvent("failed", started.session, project, outcome[1], False))

    async def _perform(self, started: _RunningJob) -> tuple[str, str] | ApprovalRequest:
        """Run a job. Returns its final state and result, or the approval that it waits for.

        The task is sent once, since its id would only replay it. After a restart, a new run
        tells the model to continue.
        """
        from cortexfs.inbox.jobs import depth_of, options_of

        job = started.job
        fields, task = job.read()
        env, agent = fields.get("env"), self._agent
        try:
            job.check_size()
            options = options_of(fields)
        except CtxError as error:
            return "failed", str(error)
        if not task.strip():
            return "failed", "the job has no task"
        directory, workspace = (str(fields.get(key) or "") for key in ("directory", "workspace"))
        answer = job.last_answer()
        stage = f".{fnv1a(f'{answer.run} {answer.id}')[:8]}" if answer else ""
        for attempt in range(_MAX_RUNS):
            send = Send(
                id=f"{job.id}{stage}.{attempt}",
                input=_CONTINUE if attempt else "" if answer else task,
                answer=None if attempt else answer,
                suspends=True,
                session=started.session,
                program=str(fields.get("program") or ""),
                env={k: str(v) for k, v in env.items()} if isinstance(env, dict) else {},
                unattended=True,
                depth=depth_of(fields),
                **options.chosen(),
            )
            try:
                session = self._runtime.conversation(send).session
                replayed = session.events_of(str(send.id))
                if directory or workspace:
                    send = with_workspace(agent, session, send, directory or workspace, workspace)
                run = submit_message(self._runtime, send, Identity.of_user(os.getuid()))
            except CtxError as error:
                return "failed", str(error)
            run.is_job, run.waits_for_user, run.is_attended = True, True, False
            started.run = run
            if not os.path.exists(job.file):
                run.scope.cancel()
            await run.finished.wait()
            if not (replayed and _was_cut_off(run.events) and os.path.exists(job.file)):
                return _outcome(run.events)
        return "failed", f"it was interrupted {_MAX_RUNS} times; its session shows how far it got"
