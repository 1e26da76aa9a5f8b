"""Find and answer the approvals and questions that runs wait for."""

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import ApprovalRequest
from cortexfs.abi.requests import Approve, Decision, Ping
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client.socket import SocketClient
from cortexfs.host import files
from cortexfs.inbox import jobs
from cortexfs.operations.live_runs import agent_names, live_runs
from cortexfs.service.instance import require


class Question(msgspec.Struct):
    """A request that waits for the user. Its `run` and `id` identify it."""

    agent: str
    session: str
    request: ApprovalRequest
    job: str = ""
    """The job that is blocked by it. Without one, its run is going on."""


def open_questions() -> list[Question]:
    """Return the questions of live runs and of blocked jobs, oldest first. No agent is woken."""
    instance, found = require(), []
    for agent in agent_names():
        with files.if_readable():
            for run in live_runs(instance, agent):
                if run.question:
                    found.append(Question(agent, run.session, run.question))
    for job in jobs.list_jobs(instance, states=("blocked",)):
        if request := job.request():
            found.append(Question(job.agent, job.session, request, job.id))
    return sorted(found, key=lambda question: question.request.time)


def answer(question: Question, decision: Decision, text: str = "") -> None:
    """Decide a question. `text` is the reason for a no, or the answer to `user.ask`."""
    instance, request = require(), question.request
    if question.job:
        # The job may have been answered since, and wait for another call by now.
        if jobs.find(instance, question.job).request() != request:
            raise CtxError("ESRCH", f"the call {request.id} is not waiting for approval")
        jobs.answer(instance, question.job, decision, text)
        return
    with SocketClient(AgentDefinition.existing(instance, question.agent).socket) as client:
        client.send(Approve(request.run, request.id, decision, text))
        client.ask(Ping())  # Only a failure is answered, and it comes before the pong.
