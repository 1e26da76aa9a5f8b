"""Finding failures that repeat in sessions' events. It takes one pass, and no model."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from cortexfs.abi.text import one_line
from cortexfs.host import files
from cortexfs.memory import lessons, records, sessions
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import refresh

_EVIDENCE = 10
_TELLING = re.compile(r"error|fail|denied|not found|no such|cannot|may not|refused", re.IGNORECASE)
_STATUS = re.compile(r"\W*exit(ed)?\b.{0,24}", re.IGNORECASE)
_VARYING = re.compile(r"/tmp/\S+|\b(?:0x)?[0-9a-f]{7,}\b|\d+(?:\.\d+)?")


class FailedCall(NamedTuple):
    time: str
    session: str
    run: str
    seq: str
    tool: str
    subject: str
    cause: str


class Finding(NamedTuple):
    id: str
    outcome: str
    failures: int
    lesson: str


def _cause(output: str) -> str:
    """The line of a failed call's output that best says why."""
    ends = output if len(output) <= 4000 else f"{output[:2000]}\n{output[-2000:]}"
    lines = [line.strip() for line in ends.split("\n") if line.strip()]
    said = [line for line in lines if not _STATUS.fullmatch(line)] or lines or ["no output"]
    return one_line(next(filter(_TELLING.search, reversed(said)), said[0]), 200)


def _subject(given: Any) -> str:
    named = (given.get(key) for key in ("cmd", "path")) if isinstance(given, dict) else ()
    return one_line(next((value for value in named if isinstance(value, str)), ""), 120)


def failures(session: str, events: Iterator[dict[str, Any]]) -> Iterator[FailedCall]:
    calls: dict[str, Any] = {}
    for event in events:
        if event.get("type") == "tool_call":
            calls[str(event.get("id"))] = event.get("arguments")
        elif event.get("type") == "tool_result":
            given, output = calls.pop(str(event.get("id")), None), str(event.get("content", ""))
            if event.get("is_error") is True and not output.startswith("interrupted:"):
                time, run, seq, tool = (
                    str(event.get(k, "")) for k in ("time", "run", "seq", "name")
                )
                yield FailedCall(time, session, run, seq, tool, _subject(given), _cause(output))


def _signature(failure: FailedCall) -> str:
    """What two failures of one kind share. A bare exit status says nothing without its command."""
    bare = _STATUS.fullmatch(failure.cause) or failure.cause == "no output"
    return _VARYING.sub("#", f"{failure.tool} {failure.cause} {failure.subject if bare else ''}")


def _stage(view: MemoryScope, signature: str, group: list[FailedCall]) -> Finding:
    group.sort(key=lambda failure: failure.time)
    first, identity = group[0], records.derived_id(signature)
    alike = first.subject and all(failure.subject == first.subject for failure in group)
    claim = f"{first.tool}{f' `{first.subject}`' if alike else ''} keeps failing: {first.cause}"
    home = view.folder(private=True)
    file = lessons.file_of(home, identity)
    old = records.parse(files.read_text(file))[0] if file else {}
    counted = records.line_of(old, "failures")
    is_new = group[-1].time > records.line_of(old, "until")
    is_new |= counted.isdecimal() and len(group) > int(counted)
    evidence = [f"{f.session} event {f.seq} {f.time} {f.subject}" for f in group[-_EVIDENCE:]]
    fields = {"id": identity, "source": "reflection", "reason": f"{len(group)} failures"}
    fields |= {"failures": str(len(group)), "until": group[-1].time}
    _, outcome = lessons.stage(view, home, claim, evidence, fields, is_new=is_new)
    return Finding(identity, outcome, len(group), claim)


def reflect(view: MemoryScope) -> list[Finding]:
    """Stage a candidate, in its own project, for what failed in two runs or three times in one."""
    base = os.path.dirname(view.store)
    views: dict[str, MemoryScope] = {}
    groups: dict[tuple[str, str], tuple[MemoryScope, list[FailedCall]]] = {}
    for folder in sessions.folders(base):
        workspace = sessions.line(f"{base}/{folder}", "workspace")
        own = views.setdefault(workspace, MemoryScope(view.instance, workspace, view.space))
        project = (own.place.remote or own.place.directory) if own.place else ""
        events = sessions.entries(f"{base}/{folder}/events.jsonl")
        for failure in failures(sessions.label(folder), events):
            groups.setdefault((project, _signature(failure)), (own, []))[1].append(failure)
    findings = [
        _stage(own, signature, group)
        for (_, signature), (own, group) in groups.items()
        if len(group) > 2 or len({(failure.session, failure.run) for failure in group}) > 1
    ]
    refresh(view)
    return findings
