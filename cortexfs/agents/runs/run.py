"""One run, from the queue to its `done`: its events, its followers and its open approvals."""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import msgspec
import trio

from cortexfs.abi.events import ApprovalRequest, CheckResult, Done, Event, Said, ToolCall, Usage
from cortexfs.abi.requests import Decision, Send
from cortexfs.abi.runtime_status import RunStatus
from cortexfs.abi.text import one_line
from cortexfs.abi.transcript import describe_activity, question_text
from cortexfs.agents.runs.budget import Budget
from cortexfs.models.pricing import counted_tokens

APPROVAL_SECONDS = 600

EventSink = Callable[[Sequence[Event]], Awaitable[None]]
Answer = Decision | Literal["nobody", "timeout"]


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
    is_patient: bool
    """Whether it stays open with nobody connected."""


class Run:
    """The work for one `send`. Its conversation owns it until `done`, even if the sender leaves."""

    def __init__(
        self,
        run_id: str,
        send: Send,
        changed: Callable[[], None],
        notify: Callable[["Run", str, str], None],
    ) -> None:
        """`changed` publishes its status at once. `notify` gets an event's name and its text."""
        self.id = run_id
        self.send = send
        self.is_job = False
        self.is_attended = True
        """Whether the user sees what it does, as far as we know."""
        self.waits_for_user = False
        """Whether a question waits without limit, for an answer from any terminal."""
        self.takes_keys = False
        self.is_idle = False
        self.on_output: Callable[[], None] = lambda: None
        """Its interactive program's terminal calls this whenever the program draws."""
        self.last_words = ""
        self.refused: list[str] = []
        self.question_on_screen: ApprovalRequest | None = None
        """What its program asks on its own terminal."""
        self.scope = trio.CancelScope()
        self.events: list[Event] = []
        self.finished = trio.Event()
        self.tool = ""
        self.model = ""
        self.tokens = 0
        self.exit_status: int | None = None
        self.check: CheckResult | None = None
        self.checked_version = ""
        self.is_ended_by_check = False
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
        self.changed = changed
        self._notify = notify
        self._is_near_limit = False
        self._questions: dict[str, _OpenQuestion] = {}

    @property
    def question(self) -> ApprovalRequest | None:
        """The oldest question that waits for an answer."""
        waiting = (question.request for question in self._questions.values())
        return next(waiting, self.question_on_screen)

    @property
    def is_task(self) -> bool:
        return self.send.scope == "private" and not self.send.ancestors

    def status(self) -> RunStatus:
        return RunStatus(
            self.send.session,
            self.model,
            self.tool,
            self.tokens,
            self.id,
            self.question,
            is_task=self.is_task,
            takes_keys=self.takes_keys,
            is_idle=self.is_idle,
            last_words=self.last_words,
            refused=self.refused,
        )

    def notify(self, event: str, text: str) -> None:
        """Call the user. The status comes first, since they may look or answer at once."""
        self.changed()
        self._notify(self, event, text)

    def note_near_limit(self, text: str) -> None:
        if text and not self._is_near_limit:
            self._is_near_limit = True
            self.notify("cost", text)

    def publish(self, events: Sequence[Event]) -> None:
        """Show events to the followers. This never waits, so a slow follower slows only itself."""
        self.events += events
        for event in events:
            if isinstance(event, ToolCall):
                self.last_words = describe_activity(event)
            elif isinstance(event, Said) and event.role == "assistant" and event.content:
                self.last_words = one_line(event.content)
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
                if not question.is_patient:
                    question.answers.close()

    def answer(self, call_id: str, decision: Decision, text: str = "") -> bool:
        """Decide an open approval. Returns False if that call is not waiting."""
        question = self._questions.get(call_id)
        if not question or not (self._approvers or question.is_patient):
            return False
        del self._questions[call_id]
        self.replies[call_id] = text
        question.answers.send_nowait(decision)
        self.changed()
        return True

    async def ask(self, request: ApprovalRequest, emit: Emit, *, can_suspend: bool) -> Answer:
        """Wait for the user's decision, or return why there is none.

        A caller that `can_suspend` the run does that, and so waits only while a client is there.
        """
        is_patient = self.waits_for_user and not can_suspend
        if not (self._approvers or is_patient):
            return "nobody"
        sender, answers = trio.open_memory_channel[Decision](1)
        self._questions[request.id] = _OpenQuestion(request, sender, is_patient)
        try:
            emit(request)
            self.notify("asks", question_text(request))
            with trio.move_on_after(math.inf if is_patient else APPROVAL_SECONDS):
                return await anext(answers, None) or "nobody"
            return "timeout"
        finally:
            self._questions.pop(request.id, None)
            self.changed()
            self._question_ended.set()
            self._question_ended = trio.Event()

    async def wait_for_answers(self) -> None:
        """Wait until no question is open. A client takes a later event as the end of a question."""
        while self._questions:
            await self._question_ended.wait()


class ActiveRun(msgspec.Struct, frozen=True):
    """A run that has left the queue, with its budget and the way to emit its events."""

    run: Run
    budget: Budget
    emit: Emit

    def spend(self, usage: Usage) -> None:
        """Count a model call against the limits. The caller emits it."""
        self.budget.spend(usage)
        self.run.tokens += counted_tokens(usage)
        self.run.note_near_limit(self.budget.near_limit())

    async def ask(self, request: ApprovalRequest, *, can_suspend: bool = False) -> Answer:
        with self.budget.paused():
            return await self.run.ask(request, self.emit, can_suspend=can_suspend)


class CurrentRun(msgspec.Struct):
    """The run that a session is doing, if any. The conversation sets it, and its parts read it."""

    active: ActiveRun | None = None

    def emit(self, *events: Event) -> None:
        """Emit events as part of the run. Between runs, nobody is there to see them."""
        if self.active:
            self.active.emit(*events)
