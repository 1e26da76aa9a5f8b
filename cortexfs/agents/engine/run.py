"""One run while it lives: its events, those who follow them, and its open questions."""

from collections.abc import Awaitable, Callable, Sequence

import trio

from cortexfs.abi.events import ApprovalRequest, Done, Event
from cortexfs.abi.requests import Decision, Send

APPROVAL_SECONDS = 600

Sink = Callable[[Sequence[Event]], Awaitable[None]]


class Run:
    def __init__(self, run_id: str, send: Send) -> None:
        self.id = run_id
        self.send = send
        self.scope = trio.CancelScope()
        self.events: list[Event] = []
        self.finished = trio.Event()
        self.tool = ""
        self.model = ""
        self.tokens = 0
        self._news = trio.Event()
        self._approvers: set[object] = set()
        self._questions: dict[str, trio.MemorySendChannel[Decision]] = {}

    def publish(self, events: Sequence[Event]) -> None:
        """Never waits, so a slow follower slows only itself."""
        self.events += events
        self._news.set()
        self._news = trio.Event()
        if events and isinstance(events[-1], Done):
            self.finished.set()

    async def follow(self, sink: Sink, position: int = 0) -> None:
        """Give `sink` the events from `position` to the end."""
        while position < len(self.events) or not self.finished.is_set():
            if batch := self.events[position : position + 256]:
                position += len(batch)
                await sink(batch)
            else:
                await self._news.wait()

    def add_approver(self, who: object) -> None:
        self._approvers.add(who)

    def drop_approver(self, who: object) -> None:
        self._approvers.discard(who)
        if not self._approvers:
            for question in self._questions.values():
                question.close()

    def answer(self, call_id: str, decision: Decision) -> bool:
        question = self._questions.pop(call_id, None) if self._approvers else None
        if question:
            question.send_nowait(decision)
        return question is not None

    async def ask(self, request: ApprovalRequest, emit: Callable[[Event], None]) -> str:
        """A decision, or `nobody` or `timeout` for the lack of one."""
        if not self._approvers:
            return "nobody"
        self._questions[request.id], answers = trio.open_memory_channel[Decision](1)
        try:
            emit(request)
            with trio.move_on_after(APPROVAL_SECONDS):
                return await anext(answers, "nobody")
            return "timeout"
        finally:
            self._questions.pop(request.id, None)
