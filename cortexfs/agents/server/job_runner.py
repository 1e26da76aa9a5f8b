"""Running an agent's jobs, one at a time and oldest first."""

import os
from typing import TYPE_CHECKING

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import ApprovalRequest, Done, Error, Event, Said
from cortexfs.abi.names import fnv1a
from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.runs.run import Run
from cortexfs.agents.server.message_runs import submit_message
from cortexfs.agents.sessions.working_directory import with_workspace
from cortexfs.host.identity import Identity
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


class JobRunner:
    """Turns the agent's job files into runs. It lives as long as the runtime."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._instance, self._agent = runtime.target.instance, runtime.target.name
        self._busy = False
        self._current: tuple[Job, Run] | None = None

    def poll(self) -> None:
        """Start the jobs that have been added, and stop one that has been cancelled."""
        if self._current and not os.path.exists(self._current[0].file):
            self._current[1].scope.cancel()
        folder = f"{self._instance.home()}/memory/job/{self._agent}"
        if self._agent and not self._busy and os.path.isdir(folder):
            self._busy = True
            self._runtime.idle_timer.retain()
            self._runtime.nursery.start_soon(self._work)

    async def _work(self) -> None:
        from cortexfs.inbox import jobs  # Most agents never have a job.

        try:
            # Only this process runs this agent, so a job that is `running` now was cut off.
            while pending := jobs.list_jobs(self._instance, self._agent, jobs.PENDING):
                job = min(pending, key=lambda job: job.state != "running")
                if claimed := job if job.state == "running" else job.move_to("running"):
                    outcome = await self._perform(claimed)
                    if isinstance(outcome, ApprovalRequest):
                        claimed.block(outcome)
                    else:
                        claimed.finish(*outcome)
        except (CtxError, OSError) as error:
            if self._runtime.target.agent:
                self._runtime.target.agent.log(f"jobs are held up: {report(error).cause}")
        except Exception as error:
            report(error)
        finally:
            self._busy, self._current = False, None
            self._runtime.idle_timer.release()

    async def _perform(self, job: "Job") -> tuple[str, str] | ApprovalRequest:
        """Run a job. Returns its final state and result, or the approval that it waits for.

        The task is sent once, since its id would only replay it. After a restart, a new run
        tells the model to continue.
        """
        from cortexfs.inbox.jobs import depth_of, options_of

        fields, task = job.read()
        if not task.strip():
            return "failed", "the job has no task"
        env, agent = fields.get("env"), AgentDefinition.named(self._instance, self._agent)
        try:
            options = options_of(fields)
        except CtxError as error:
            return "failed", str(error)
        directory, workspace = (str(fields.get(key) or "") for key in ("directory", "workspace"))
        answer = job.last_answer()
        stage = f".{fnv1a(f'{answer.run} {answer.id}')[:8]}" if answer else ""
        for attempt in range(_MAX_RUNS):
            send = Send(
                id=f"{job.id}{stage}.{attempt}",
                input=_CONTINUE if attempt else "" if answer else task,
                answer=None if attempt else answer,
                suspends=True,
                session=job.session,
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
            self._current = job, run
            await run.finished.wait()
            if not (replayed and _was_cut_off(run.events) and os.path.exists(job.file)):
                return _outcome(run.events)
        return "failed", f"it was interrupted {_MAX_RUNS} times; its session shows how far it got"
