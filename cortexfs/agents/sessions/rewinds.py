"""Take a session's conversation back. messages.jsonl keeps all, and ranges of it are left out."""

from msgspec import Raw, Struct

from cortexfs.abi.session_layout import MESSAGES
from cortexfs.agents.sessions.journal_steps import JournalStep
from cortexfs.agents.sessions.session import Session


class TakenBack(Struct):
    """What rewinds have taken back, at some time."""

    ranges: list[tuple[int, int]] = []
    steps: list[int] = []


class RewindRecord(Struct):
    """One rewind, in `context/rewinds.json`, with all that it takes to undo it."""

    id: str
    time: float
    seq: int
    """This, `size` and `steps` say how far the session had come."""
    size: int
    steps: int
    after: TakenBack
    summary: Raw = Raw(b"null")
    """The summary that was in force before."""
    position: Raw = Raw(b"null")
    """The state of its private copy before."""
    other_positions: dict[str, Raw] = {}
    """The same for the copies of further repositories, by their prefixes."""


def records(session: Session) -> list[RewindRecord]:
    return session.load("rewinds", list[RewindRecord]) or []


def standing(session: Session, before_seq: int | None = None) -> TakenBack:
    """Return what is taken back now, or what was when that event happened."""
    earlier = [r for r in records(session) if before_seq is None or r.seq < before_seq]
    return earlier[-1].after if earlier else TakenBack()


def _end_of(session: Session, steps: list[JournalStep], number: int) -> int:
    """Return the offset after a step's last message. The start has the first task."""
    if not steps:
        return session.files.size(MESSAGES)
    step, found = steps[max(0, number - 1)], session.messages()[0]
    ends = [*(offset for offset, _ in found[1:]), session.files.size(MESSAGES)]
    own = [(m, end) for (_, m), end in zip(found, ends, strict=False) if m.run == step.start.run]
    of_run = [other for other in steps if other.start is step.start]
    if not own:
        return session.files.size(MESSAGES)
    if number and step is of_run[-1] and step.start.kind != "loop":
        return own[-1][1]
    if not number or step.start.kind != "loop":
        return own[0][1]
    if step.calls:
        ids = {call.id for call in step.calls}
        of_step = [
            end
            for message, end in own
            if message.tool_call_id in ids or any(call.id in ids for call in message.tool_calls)
        ]
        return max(of_step, default=own[0][1])
    answers = [end for m, end in own if m.role == "assistant" and not m.tool_calls]
    index = sum(not other.calls and other.first.seq < step.first.seq for other in of_run)
    return answers[index] if index < len(answers) else own[-1][1]


def at_step(session: Session, steps: list[JournalStep], number: int) -> TakenBack:
    """Return what must be taken back for the session to be as it was after that step."""
    then = standing(session, steps[number - 1].first.seq) if number else TakenBack()
    later = _end_of(session, steps, number), session.files.size(MESSAGES)
    return TakenBack([*then.ranges, later], [*then.steps, *range(number + 1, len(steps) + 1)])


def before_last(session: Session, steps: int) -> TakenBack:
    """Return what must be taken back for the session to be as it was before its last rewind."""
    *earlier, last = records(session)
    then = earlier[-1].after if earlier else TakenBack()
    later = last.size, session.files.size(MESSAGES)
    return TakenBack([*then.ranges, later], [*then.steps, *range(last.steps + 1, steps + 1)])


class _SummaryOffset(Struct):
    offset: int


def leave_out(session: Session, ranges: list[tuple[int, int]]) -> None:
    """Make these the ranges that the model is not sent. A summary that covers a change goes."""
    settings, summary = session.settings(), session.load("summary", _SummaryOffset)
    changed = [start for start, end in set(ranges) ^ set(settings.rewound) if start < end]
    if summary and any(start < summary.offset for start in changed):
        session.save("summary", None)
    settings.rewound = [(start, end) for start, end in ranges if start < end]
    session.save("session", settings)
