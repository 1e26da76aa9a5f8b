"""The runs of a session, summed up from its journals."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.events import Done, Error, Start, Usage
from cortexfs.agents.sessions.session import Session

AWAITS_APPROVAL = "the run waits for an approval"
_EFFECTS = "context/effects.jsonl"


class Effects(msgspec.Struct, omit_defaults=True):
    """What a run did that its events do not show."""

    run: str
    files: int = 0
    """How many files it changed. In a private copy, how many were waiting at its end."""
    refused: list[str] = []


class RunSummary(msgspec.Struct):
    """One run. A figure that a provider did not report makes its sum None."""

    id: str
    time: str
    task: str = ""
    status: str = "unfinished"
    error: str = ""
    steps: int = 0
    tokens: int | None = 0
    cost: float | None = 0
    files: int = 0
    refused: list[str] = []

    def add(self, usage: Usage) -> None:
        self.steps += 1
        if self.tokens is None or usage.input_tokens is None or usage.output_tokens is None:
            self.tokens = None
        else:
            self.tokens += usage.input_tokens + usage.output_tokens
        self.cost = None if self.cost is None or usage.cost is None else self.cost + usage.cost


def record_effects(session: Session, effects: Effects) -> None:
    if effects.files or effects.refused:
        session.files.append(_EFFECTS, frames.line(effects))


def _effects(session: Session) -> Iterator[Effects]:
    for line in session.files.read(_EFFECTS).splitlines():
        with suppress(msgspec.DecodeError):
            yield msgspec.json.decode(line, type=Effects)


def summaries(session: Session) -> list[RunSummary]:
    """Return the session's runs, oldest first."""
    runs: dict[str, RunSummary] = {}
    for event in session.events():
        if isinstance(event, Start):
            runs[event.run] = RunSummary(event.run, event.time)
        elif run := runs.get(event.run):
            match event:
                case Usage():
                    run.add(event)
                case Error():
                    run.error = event.message
                case Done():
                    run.status = "blocked" if run.error == AWAITS_APPROVAL else event.status
    for _, message in session.messages()[0]:
        if message.role == "user" and not message.name and (run := runs.get(message.run)):
            run.task = run.task or message.content
    for effects in _effects(session):
        if run := runs.get(effects.run):
            run.files, run.refused = effects.files, effects.refused
    return list(runs.values())
