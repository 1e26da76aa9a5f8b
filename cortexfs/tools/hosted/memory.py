"""memory.search, memory.read, memory.add, handoff.write, handoff.read and lesson.propose."""

from typing import Annotated, Literal

from pydantic import Field

from cortexfs.abi.errors import CtxError
from cortexfs.abi.text import encoding_warning
from cortexfs.host import files
from cortexfs.memory import handoffs, lessons, notes, records, session_journals, waiting
from cortexfs.memory.masking import mask
from cortexfs.memory.records import Record
from cortexfs.memory.search.passages import without_packs
from cortexfs.memory.search.query import as_text, search
from cortexfs.tools.core._textfile import line_span
from cortexfs.tools.function import tool
from cortexfs.tools.hosted_context import ToolContext
from cortexfs.tools.memory_access import SPACE, scope_of

Items = str | list[str]


def _as_list(items: Items) -> list[str]:
    return [items] if isinstance(items, str) else items


def _conclusion(
    context: ToolContext, kind: Literal["note", "handoff"], space: str, text: str
) -> waiting.Conclusion:
    origin = context.workspace, space, context.agent, context.session
    return waiting.Conclusion(kind, records.new_id(), *origin, mask(text))


def _hold(context: ToolContext, conclusion: waiting.Conclusion) -> str:
    waiting.hold(context.instance, context.copy, conclusion)
    return f"{conclusion.id}\nit enters memory when the user takes the work of your private copy"


def _heading(record: Record) -> str:
    fields = filter(
        None, (record.kind, record.topic, record.time[:16], record.author, *record.marks)
    )
    return f"{record.id} ({', '.join(fields)})"


@tool(
    name="memory.search",
    direct=True,
    readonly=True,
    parameters={
        "query": "A few words, or a question.",
        "k": "How many results to give.",
        "history": "Include superseded records.",
        "space": SPACE,
    },
)
def search_memory(
    context: ToolContext,
    /,
    query: str,
    k: Annotated[int, Field(ge=1, le=100)] = 5,
    history: bool = False,
    space: str = "",
) -> str:
    """Search notes, documents and the project's past sessions. history adds superseded ones."""
    results = search(scope_of(context, space), query, k, history=history)
    return as_text(results, paths=not context.agent) or "nothing matches"


@tool(
    name="memory.read",
    direct=True,
    readonly=True,
    parameters={
        "id": "The id that a search gave.",
        "lines": 'A range, such as "10-40".',
        "space": SPACE,
    },
)
def read_memory(context: ToolContext, /, id: str, lines: str = "", space: str = "") -> str:
    """Read a record by its id; all of it, or lines such as "10-40"."""
    record = notes.find(scope_of(context, space), id)
    if context.agent and record.kind == "lesson" and record.status != "accepted":
        raise CtxError("EACCES", f"the lesson {record.id} has not been accepted by the user")
    whole = session_journals.transcript if record.origin == "session" else files.read_text
    if lines:
        first, last = line_span(lines)
        text = "\n".join(mask(without_packs(whole(record.file))).split("\n")[first - 1 : last])
    else:
        text = whole(record.file) if record.origin == "session" else record.read()[1]
        text = mask(without_packs(text))
    if warning := encoding_warning(files.read(record.file) or b"", "the record's file"):
        text += f"\n[{warning}]"
    return f"{_heading(record)}\n{text}"


@tool(
    name="memory.add",
    direct=True,
    parameters={
        "text": "The fact, complete in itself.",
        "kind": "knowledge lasts, and scratch is temporary; the default is note.",
        "supersedes": "The id of the record that it replaces.",
        "expires": "When it stops being true: a date, or a span such as 3d.",
        "common": "Make it hold for all projects.",
        "space": SPACE,
    },
)
def add_memory(
    context: ToolContext,
    /,
    text: str,
    kind: Literal["note", "knowledge", "scratch"] | None = None,
    supersedes: str = "",
    common: bool = False,
    expires: str = "",
    space: str = "",
) -> str:
    """Keep a fact or decision for later sessions, and return its id.

    supersedes is the id of the record that it replaces. common makes it hold for all projects.
    """
    scope = scope_of(context, space, "write")
    if context.copy:
        note = _conclusion(context, "note", space, records.checked(text, "the text"))
        own_ids = (held.id for held in waiting.held(context.instance, context.copy))
        if supersedes and supersedes not in own_ids:
            supersedes = notes.replaceable(scope, supersedes).id
        note.record_kind, note.common, note.supersedes = kind or "", common, supersedes
        note.expires = records.expiry(expires) if expires else ""
        return _hold(context, note)
    added = notes.remember(scope, text, kind or "", common, supersedes, expires)
    remarks = added.remarks("add the same text again with supersedes set to its id")
    return "\n".join([added.id, *remarks])


@tool(
    name="handoff.write",
    direct=True,
    parameters={
        "done": "What is finished.",
        "next": "What to do next.",
        "blocked": "What cannot go on, and why.",
        "topic": "A name for this thread of work, if others may go on beside it.",
        "space": SPACE,
    },
)
def write_handoff(
    context: ToolContext,
    /,
    done: Items,
    next: Items,
    blocked: Items = "",
    topic: str = "",
    space: str = "",
) -> str:
    """Record the state of the work for whoever continues it. It replaces its topic's handoff."""
    scope = scope_of(context, space, "write")
    parts = _as_list(done), _as_list(next), _as_list(blocked)
    if context.copy:
        body, topic = handoffs.checked(*parts, topic)
        handoff = _conclusion(context, "handoff", space, body)
        handoff.topic = topic
        return _hold(context, handoff)
    return handoffs.write(scope, *parts, topic)


@tool(
    name="handoff.read",
    direct=True,
    readonly=True,
    parameters={
        "space": SPACE,
    },
)
def read_handoff(context: ToolContext, /, space: str = "") -> str:
    """Read the project's open handoffs: what is next, what is blocked and what is done."""
    found = handoffs.all_open(scope_of(context, space))
    texts = (f"{_heading(record)}\n{mask(without_packs(record.read()[1]))}" for record in found)
    return "\n\n".join(texts) or "there is no open handoff"


@tool(
    name="lesson.propose",
    direct=True,
    parameters={
        "text": "The rule, in one sentence.",
        "evidence": "What happened that shows it.",
        "common": "Make it hold for all projects.",
        "space": SPACE,
    },
)
def propose_lesson(
    context: ToolContext, /, text: str, evidence: Items = "", common: bool = False, space: str = ""
) -> str:
    """Propose a rule learned from a mistake. It takes effect only if the user accepts it."""
    scope = scope_of(context, space, "write")
    identity, outcome = lessons.propose(scope, text, _as_list(evidence), common)
    if outcome == "rejected":
        return f"{identity} was rejected before, and returns only with new evidence"
    return f"{identity} {'is already accepted' if outcome == 'accepted' else 'awaits review'}"
