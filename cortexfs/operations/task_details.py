"""All of one task: what it was told, each step with its calls and results, and its answer."""

import itertools
from bisect import bisect_right
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Delta, Event, Said, Start, ToolCall, ToolResult, Usage
from cortexfs.abi.transcript import edit_lines
from cortexfs.agents.sessions.journal_steps import JournalStep, runs_of, steps_of
from cortexfs.agents.sessions.session import Session
from cortexfs.operations import task_steps
from cortexfs.operations.task_ids import TaskId
from cortexfs.operations.task_list import ListedTask, describe
from cortexfs.operations.task_rows import TaskFacts
from cortexfs.operations.task_steps import seconds_of
from cortexfs.service.instance import require

_PARTIAL_EVENTS = 2000


class ShownCall(Struct):
    """A tool call, with its result once it has one."""

    name: str
    summary: str
    arguments: dict[str, Any] | str
    result: str | None = None
    is_error: bool = False

    def shown_arguments(self) -> str:
        """Return its whole input: an edit as a diff, and any other one argument to a line."""
        if isinstance(self.arguments, str):
            return self.arguments
        if lines := edit_lines(self.name, self.arguments):
            return "\n".join(lines)
        return "\n".join(f"{name}: {value}" for name, value in self.arguments.items())


class ShownStep(Struct):
    """One reply of the model, or one command. Steps count from 1 through the task's runs."""

    number: int
    run: str
    time: str
    told: list[str]
    """What it was told since the step before: the user's words, a message or a failed check."""
    text: str
    calls: list[ShownCall]
    files: list[str]
    is_rewound: bool
    cost: float | None = None


class TaskDetails(Struct):
    """A task's line of `ls`, and its history."""

    task: ListedTask
    steps: list[ShownStep]
    unanswered: list[str]
    """What it was told after its last step, or will be told when its turn comes."""
    answer: str
    error: str
    refused: list[str]
    """The rights that its present or last run has lacked."""
    seconds: float
    """How long its runs have taken."""
    partial_text: str
    """The reply that its model is writing now."""


def _told(session: Session, events: list[Event]) -> list[tuple[int, str]]:
    """Return each message to the task, with the number of its event."""
    # A run's `start` has only the beginning of a long message.
    whole: dict[str, str] = {}
    for _, message in session.messages()[0]:
        if message.role == "user" and not message.name:
            whole.setdefault(message.run, message.content)
    found = []
    for event in events:
        if isinstance(event, Start) and event.task:
            found.append((event.seq, whole.get(event.run, event.task)))
        elif isinstance(event, Said) and event.role == "user":
            found.append((event.seq, event.content))
    return found


def _steps(task: TaskId, session: Session) -> tuple[list[ShownStep], list[str]]:
    # The journal may grow meanwhile, so it is read last, and later steps are left out.
    listed = task_steps.steps(task)
    journal = steps_of(session)[: len(listed)]
    events = [event for _, run in runs_of(session) for event in run]
    results = {(e.run, e.id): e for e in events if isinstance(e, ToolResult)}
    # A call that was approved later has its result in another run.
    by_id = {event.id: event for event in results.values()}

    def shown_call(call: ToolCall, summary: str) -> ShownCall:
        shown = ShownCall(call.name, summary, call.arguments)
        if result := results.get((call.run, call.id)) or by_id.get(call.id):
            shown.result, shown.is_error = result.content, result.is_error
        return shown

    steps = []
    for step, stored in zip(listed, journal, strict=True):
        pairs = zip(stored.calls, step.calls, strict=False)
        calls = [shown_call(call, described.summary) for call, described in pairs]
        text = "" if stored.first is stored.start else stored.text
        steps.append(
            ShownStep(
                step.number, step.run, step.time, [], text, calls, step.files, step.is_rewound
            )
        )
    firsts = [step.first.seq for step in journal]
    unanswered: list[str] = []
    for seq, text in _told(session, events):
        index = bisect_right(firsts, seq - 1)
        (steps[index].told if index < len(steps) else unanswered).append(text)
    for event in events:
        if isinstance(event, Usage) and event.cost is not None and steps:
            paid = steps[_step_of_usage(journal, firsts, event)]
            paid.cost = (paid.cost or 0) + event.cost
    return steps, unanswered


def _step_of_usage(journal: list[JournalStep], firsts: list[int], usage: Usage) -> int:
    """A reply's usage may come just before its first event: our loop's call, a program's answer."""
    index = bisect_right(firsts, usage.seq)
    is_just_before = index < len(journal) and firsts[index] == usage.seq + 1
    if is_just_before and isinstance(journal[index].first, ToolCall | Said):
        return index
    return max(0, index - 1)


def _partial_text(session: Session) -> str:
    last = session.last_event()
    events = session.events(max(0, last.seq - _PARTIAL_EVENTS)) if last else []
    latest = itertools.takewhile(lambda event: isinstance(event, Delta), reversed(events))
    return "".join(event.text for event in reversed(list(latest)) if isinstance(event, Delta))


def details(task: TaskId) -> TaskDetails:
    if not (found := describe([task])):
        raise CtxError("ENOENT", f"there is no task {task}", "list them: ctx task ls --all")
    facts = TaskFacts.now(require(), task)
    steps, unanswered = _steps(task, facts.session) if facts.records else ([], [])
    unanswered += [job.read()[1] for job in facts.jobs if job.state == "waiting"]
    state, words = facts.state_and_words()
    answer = facts.session.get("latest.md") if state == "done" else ""
    refused = facts.live.refused if facts.live else facts.last.refused if facts.last else []
    error = words if state == "failed" else ""
    now = datetime.now(UTC).isoformat()
    spans = ((record.time, record.end or (facts.live and now)) for record in facts.records)
    seconds = sum(seconds_of(end) - seconds_of(start) for start, end in spans if end)
    partial = _partial_text(facts.session) if facts.live else ""
    return TaskDetails(found[0], steps, unanswered, answer, error, refused, seconds, partial)
