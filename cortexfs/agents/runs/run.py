"""One run, from the queue to its `done`: its events, its followers and its open approvals."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import trio

from cortexfs.abi.events import ApprovalRequest, CheckResult, Done, Event, Usage
from cortexfs.abi.requests import Decision, Send
from cortexfs.agents.runs.budget import Budget
from cortexfs.models.pricing import counted_tokens

APPROVAL_SECONDS = 600

EventSink = Callable[[Sequence[Event]], Awaitable[None]]


class Suspended(BaseException):
    """Ends a run at a call that waits for approval. It is no failure, so nothing may catch it."""

    def __init__(self, question: ApprovalRequest) -> None:
        self.question = question


class Emit(Protocol):
    """Stores events in the session, and then shows them to the run's followers."""

    def __call__(self, *events: Event) -> None: ...


class _OpenQuestion(NamedTuple):
    request: ApprovalRequest
    answers: trio.MemorySendChannel[Decision]


class Run:
    """The work for one `send`. Its conversation owns it until `done`, even if the sender leaves."""

    def __init__(self, run_id: str, send: Send, changed: Callable[[], None]) -> None:
        """`changed` is called when a question opens or ends."""
        self.id = run_id
        self.send = send
        self.scope = trio.CancelScope()
        self.events: list[Event] = []
        self.finished = trio.Event()
        self.tool = ""
        self.model = ""
        self.tokens = 0
        self.exit_status: int | None = None
        self.check: CheckResult | None = None
        self.stored_answer = send.answer
        """The decision with which a suspended run goes on, until its call has used it."""
        self.unapproved = ""
        """The id of the model's call that waits for the user's decision."""
        self.steering: list[str] = []
        """What the user has said during the run, and the model has not been given yet."""
        self.replies: dict[str, str] = {}
        """What the user wrote with each decision, by the request's id."""
        self._published = trio.Event()
        self._question_ended = trio.Event()
        self._approvers: set[object] = set()
        self._changed = changed
        self._questions: dict[str, _OpenQuestion] = {}

    @property
    def question(self) -> ApprovalRequest | None:
        """The oldest question that waits for an answer."""
        return next((question.request for question in self._questions.values()), None)

    def publish(self, events: Sequence[Event]) -> None:
        """Show events to the followers. This never waits, so a slow follower slows only itself."""
        self.events += events
        self._published.set()
        self._published = trio.Event()
        if events and isinstance(events[-1], Done):
            self.finished.set()

    async def follow(self, sink: EventSink, position: int = 0) -> None:
        """Give `sink` the events from `position` until the run ends."""
        while position < len(self.events) or not self.finished.is_set():
            if batch := self.events[position : position + 256]:
                position += len(batch)
                await sink(batch)
            else:
                await self._published.wait()

    def add_approver(self, approver: object) -> None:
        """Let questions wait for this client. Following a run does not make one its approver."""
        self._approvers.add(approver)

    def drop_approver(self, approver: object) -> None:
        self._approvers.discard(approver)
        if not self._approvers:
            for question in self._questions.values():
                question.answers.close()

    def answer(self, call_id: str, decision: Decision, text: str = "") -> bool:
        """Decide an open approval. Returns False if that call is not waiting."""
        question = self._questions.pop(call_id, None) if self._approvers else None
        if question:
            self.replies[call_id] = text
            question.answers.send_nowait(decision)
        return question is not None

    async def ask(
        self, request: ApprovalRequest, emit: Emit
    ) -> Decision | Literal["nobody", "timeout"]:
        """Wait for the user's decision, or return why there is none."""
        if not self._approvers:
            return "nobody"
        sender, answers = trio.open_memory_channel[Decision](1)
        self._questions[request.id] = _OpenQuestion(request, sender)
        try:
            emit(request)
            self._changed()
            with trio.move_on_after(APPROVAL_SECONDS):
                return await anext(answers, None) or "nobody"
            return "timeout"
        finally:
            self._questions.pop(request.id, None)
            self._changed()
            self._question_ended.set()
            self._question_ended = trio.Event()

    async def wait_for_answers(self) -> None:
        """Wait until no question is open. A client takes a later event as the end of a question."""
        while self._questions:
            await self._question_ended.wait()


@dataclass(frozen=True)
class ActiveRun:
    """A run that has left the queue, with its budget and the way to emit its events."""

    run: Run
    budget: Budget
    emit: Emit

    def spend(self, usage: Usage) -> None:
        """Count a model call against the limits. The caller emits it."""
        self.budget.spend(usage)
        self.run.tokens += counted_tokens(usage)


@dataclass
class CurrentRun:
    """The run that a session is doing, if any. The conversation sets it, and its parts read it."""

    active: ActiveRun | None = None

    def emit(self, *events: Event) -> None:
        """Emit events as part of the run. Between runs, nobody is there to see them."""
        if self.active:
            self.active.emit(*events)
