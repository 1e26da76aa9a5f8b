"""Handoffs, which record the state of a project's work for whoever continues it.

A handoff supersedes the one before it that has the same topic, and all of them are kept. So work
that goes on in parallel keeps its threads apart.
"""

from collections.abc import Sequence

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host import files
from cortexfs.memory import notes, records
from cortexfs.memory.masking import mask
from cortexfs.memory.records import Record
from cortexfs.memory.scope import COMMON, MemoryScope, scope_folder
from cortexfs.memory.search.index import refresh, with_index

_MAX_TOPIC = 100


def revisions(scope: MemoryScope) -> list[Record]:
    """Return all handoffs in the scope, newest first."""
    return with_index(scope, lambda index: index.records("f.kind = 'handoff'"))


def state_of(record: Record) -> str:
    return "superseded" if record.successor else "archived" if record.archived else record.status


def all_open(scope: MemoryScope) -> list[Record]:
    """Return the open handoffs: the project's before those of `common`, and else newest first."""
    found = with_index(scope, lambda index: index.current("handoff", "open"))
    return sorted(found, key=lambda record: record.project == COMMON)


def _is_about(record: Record, topic: str) -> bool:
    return record.topic.casefold() == " ".join(topic.split()).casefold()


def as_body(done: Sequence[str], next_steps: Sequence[str], blocked: Sequence[str]) -> str:
    """Format a handoff. The next steps come first, since a small memory pack may cut it short."""
    sections = []
    for heading, items in (("Next", next_steps), ("Blocked", blocked), ("Done", done)):
        if lines := ["- " + item.strip().replace("\n", "\n  ") for item in items if item.strip()]:
            sections.append("\n".join([f"## {heading}", *lines]))
    return "\n\n".join(sections)


def sections(body: str) -> dict[str, list[str]]:
    """Parse a body that `as_body` made, and return the items of each section."""
    found: dict[str, list[str]] = {"done": [], "next": [], "blocked": []}
    for section in f"\n{body}".split("\n## ")[1:]:
        heading, *items = section.strip().split("\n- ")
        if heading.lower() in found:
            found[heading.lower()] = [item.replace("\n  ", "\n") for item in items]
    return found


def checked(
    done: Sequence[str], next_steps: Sequence[str], blocked: Sequence[str], topic: str
) -> tuple[str, str]:
    """Return a handoff's body and its topic, or raise if they cannot be stored."""
    if not (body := as_body(done, next_steps, blocked)):
        raise invalid("the handoff is empty", "say what is done and what is next")
    records.checked(body, "the handoff")
    if len(topic := " ".join(mask(topic).split())) > _MAX_TOPIC:
        raise invalid(f"a topic has at most {_MAX_TOPIC} characters", "name it in a few words")
    return body, topic


def write(
    scope: MemoryScope,
    done: Sequence[str],
    next_steps: Sequence[str],
    blocked: Sequence[str],
    topic: str = "",
    new_id: str = "",
) -> str:
    """Store a handoff that supersedes the project's open ones of its topic, and return its id."""
    body, topic = checked(done, next_steps, blocked, topic)
    home = scope.folder()
    with files.locked(scope_folder(scope.store, COMMON)):
        own = (record for record in all_open(scope) if record.project == scope.project)
        earlier = [record for record in own if _is_about(record, topic)]
        # A record in the repository cannot supersede one outside it.
        for record in earlier:
            is_apart = record.home != home and (home == scope.repo or not record.declared)
            if is_apart and not notes.is_read_only(scope, record):
                notes.amend(record, {"status": "closed"})
        ids = [record.id for record in earlier]
        title = " ".join(mask([*next_steps, *done, *blocked][0]).split())[:100]
        fields: records.Fields = {"title": title, "topic": topic, "status": "open"}
        fields["supersedes"] = ids[0] if len(ids) == 1 else ids
        fields["id"] = new_id or records.new_id()
        new = notes.store(scope, home, "handoff", body, fields)
    refresh(scope)
    return new


def find(scope: MemoryScope, ref: str = "", topic: str = "") -> list[Record]:
    """Return the handoff that `ref` names, or else the open ones, of one topic if that is given."""
    if ref:
        if (record := notes.find(scope, ref)).kind != "handoff":
            raise invalid(f"{ref} is a {record.kind}, not a handoff")
        return [record]
    if found := [record for record in all_open(scope) if not topic or _is_about(record, topic)]:
        return found
    where = f"on {topic[:_MAX_TOPIC]}" if topic else "here"
    raise CtxError("ENOENT", f"there is no open handoff {where}", "list the others: ctx handoff ls")


def close(scope: MemoryScope, ref: str = "", topic: str = "", reason: str = "") -> Record:
    """Close one handoff. If several are open and none is named, it is the one without a topic."""
    with files.locked(scope_folder(scope.store, COMMON)):
        found = find(scope, ref, topic)
        record = next((record for record in found if not record.topic), found[0])
        if not topic and record.topic and len(found) > 1:
            topics = ", ".join(record.topic for record in found[:10])
            raise invalid("several handoffs are open", f"add --topic with one of: {topics}")
        if record.successor:
            raise invalid(f"{record.id} is superseded by {record.successor}", "close that one")
        notes.check_writable(scope, record)
        notes.amend(record, {"status": "closed", "reason": mask(reason)})
    refresh(scope)
    return record
