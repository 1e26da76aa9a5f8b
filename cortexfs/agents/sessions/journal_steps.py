"""Divide a session's events into steps, which count from 1 through its runs.

A step is one reply of the model, with the tool calls that it asks for. A program's side calls, as
for a title, are no steps if its own replies are known. A command that calls no model is one step.
"""

from itertools import groupby

from msgspec import Struct

from cortexfs.abi.events import Event, Said, Start, ToolCall, Usage
from cortexfs.agents.sessions.session import Session


class JournalStep(Struct):
    """One step, as the events show it."""

    start: Start
    """Its run's."""
    first: Event
    calls: list[ToolCall] = []
    text: str = ""
    last_seq: int = 0
    """That of the last event before the next step of its run, or before the next run."""


def _replies(start: Start, events: list[Event]) -> list[JournalStep]:
    steps: list[JournalStep] = []
    is_open = False  # Whether a further call belongs to the last step.
    for event in events:
        if isinstance(event, ToolCall):
            if not is_open:
                steps.append(JournalStep(start, event))
            steps[-1].calls.append(event)
            is_open = start.kind != "external"
        elif isinstance(event, Usage) and steps and (steps[-1].calls or start.kind != "loop"):
            is_open = False  # Only in our own loop does a reply's usage come before its calls.
        elif isinstance(event, Said) and event.role == "assistant":
            steps.append(JournalStep(start, event, text=event.content))
            is_open = True
        elif isinstance(event, Said):
            is_open = False
    return steps


def _steps_of_run(start: Start, events: list[Event]) -> list[JournalStep]:
    has_answer = any(isinstance(e, Said) and e.role == "assistant" for e in events)
    has_replies = any(isinstance(e, ToolCall) for e in events) or (
        start.kind == "command" and has_answer
    )
    if start.kind not in ("program", "command") or has_replies:
        steps = _replies(start, events)
    else:
        calls: list[Event] = [event for event in events if isinstance(event, Usage)]
        steps = [JournalStep(start, event) for event in calls or [start]]
        answers = [e.content for e in events if isinstance(e, Said) and e.role == "assistant"]
        steps[-1].text = answers[-1] if answers else "" if calls else start.task
    ends = [*(step.first.seq - 1 for step in steps[1:]), events[-1].seq]
    for step, end in zip(steps, ends, strict=False):
        step.last_seq = end
    return steps


def runs_of(session: Session) -> list[tuple[Start, list[Event]]]:
    """Return the session's own runs with their events. A fork's earlier ones are its source's."""
    events = session.events(session.load("fork", int) or 0)
    runs = (list(group) for _, group in groupby(events, lambda event: event.run))
    return [(run[0], run) for run in runs if isinstance(run[0], Start)]


def steps_of(session: Session) -> list[JournalStep]:
    steps: list[JournalStep] = []
    for start, events in runs_of(session):
        own = _steps_of_run(start, events)
        # A run that goes on from a question makes the waiting call again, and then it counts.
        if steps and own and not start.task and (before := steps[-1]).calls:
            again = {call.id for call in own[0].calls}
            before.calls = [call for call in before.calls if call.id not in again]
            if not before.calls:
                own[0].text = steps.pop().text
        steps += own
    return steps
