"""Find tool calls that fail repeatedly in past sessions, and propose a lesson for each.

This is `ctx lesson reflect`. It reads the sessions' events once, and calls no model.
"""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from cortexfs.abi.session_layout import session_label
from cortexfs.abi.text import one_line
from cortexfs.host import files
from cortexfs.memory import lessons, records, session_journals
from cortexfs.memory.masking import mask
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import refresh

_MAX_EVIDENCE = 10
_ERROR_WORDS = re.compile(r"(?i)error|fail|denied|not found|no such|cannot|may not|refused")
_EXIT_STATUS = re.compile(r"\W*exit(ed)?\b.{0,24}", re.IGNORECASE)
_VARYING = re.compile(r"/tmp/\S+|\b(?:0x)?[0-9a-f]{7,}\b|\d+(?:\.\d+)?")


class FailedCall(NamedTuple):
    """One failed tool call. `subject` is the command or path that it was given."""

    time: str
    session: str
    run: str
    seq: str
    tool: str
    subject: str
    cause: str


class Finding(NamedTuple):
    """A repeated failure, and the outcome of staging its lesson."""

    id: str
    outcome: str
    failures: int
    lesson: str


def _cause(output: str) -> str:
    """Return the line of a failed call's output that best explains the failure."""
    ends = output if len(output) <= 4000 else f"{output[:2000]}\n{output[-2000:]}"
    lines = [line.strip() for line in mask(ends).split("\n") if line.strip()]
    useful = [line for line in lines if not _EXIT_STATUS.fullmatch(line)] or lines or ["no output"]
    return one_line(next(filter(_ERROR_WORDS.search, reversed(useful)), useful[0]), 200)


def _subject(arguments: Any) -> str:
    named = (arguments.get(key) for key in ("cmd", "path")) if isinstance(arguments, dict) else ()
    return one_line(mask(next((text[:2000] for text in named if isinstance(text, str)), "")), 120)


def failures(session: str, events: Iterator[dict[str, Any]]) -> Iterator[FailedCall]:
    """Yield the failed tool calls among a session's events, except interrupted ones."""
    calls: dict[str, Any] = {}
    for event in events:
        if event.get("type") == "tool_call":
            calls[str(event.get("id"))] = event.get("arguments")
        elif event.get("type") == "tool_result":
            arguments, output = calls.pop(str(event.get("id")), None), str(event.get("content", ""))
            if event.get("is_error") is True and not output.startswith("interrupted:"):
                keys = ("time", "run", "seq", "name")
                time, run, seq, tool = (str(event.get(key, "")) for key in keys)
                subject, cause = _subject(arguments), _cause(output)
                yield FailedCall(time, session, run, seq, tool, subject=subject, cause=cause)


def _signature(failure: FailedCall) -> str:
    """Return a key that is equal for failures of the same kind.

    A bare exit status says nothing by itself, so the key then includes the command.
    """
    bare = _EXIT_STATUS.fullmatch(failure.cause) or failure.cause == "no output"
    return _VARYING.sub("#", f"{failure.tool} {failure.cause} {failure.subject if bare else ''}")


def _stage(scope: MemoryScope, signature: str, group: list[FailedCall]) -> Finding:
    group.sort(key=lambda failure: failure.time)
    first, lesson_id = group[0], records.derived_id(signature)
    alike = first.subject and all(failure.subject == first.subject for failure in group)
    claim = f"{first.tool}{f' `{first.subject}`' if alike else ''} keeps failing: {first.cause}"
    home = scope.folder(private=True)
    file = lessons.file_of(home, lesson_id)
    old = records.parse(files.read_text(file))[0] if file else {}
    counted = records.line_of(old, "failures")
    is_new = group[-1].time > records.line_of(old, "until")
    is_new |= counted.isdecimal() and len(group) > int(counted)
    evidence = [f"{f.session} event {f.seq} {f.time} {f.subject}" for f in group[-_MAX_EVIDENCE:]]
    fields = {"id": lesson_id, "source": "reflection", "reason": f"{len(group)} failures"}
    fields |= {"failures": str(len(group)), "until": group[-1].time}
    _, outcome = lessons.stage(scope, home, claim, evidence, fields, is_new=is_new)
    return Finding(lesson_id, outcome, len(group), claim)


def reflect(scope: MemoryScope) -> list[Finding]:
    """Stage a candidate lesson for each call that failed in two runs, or three times in one.

    The lesson goes to the project in which the call failed.
    """
    base = os.path.dirname(scope.store)
    scopes: dict[str, MemoryScope] = {}
    groups: dict[tuple[str, str], tuple[MemoryScope, list[FailedCall]]] = {}
    for folder in session_journals.folders(base):
        workspace = session_journals.line(f"{base}/{folder}", "workspace")
        own = scopes.setdefault(workspace, MemoryScope(scope.instance, workspace, scope.space))
        project = (own.location.remote or own.location.directory) if own.location else ""
        events = session_journals.entries(f"{base}/{folder}/events.jsonl")
        for failure in failures(session_label(folder), events):
            groups.setdefault((project, _signature(failure)), (own, []))[1].append(failure)
    findings = [
        _stage(own, signature, group)
        for (_, signature), (own, group) in groups.items()
        if len(group) > 2 or len({(failure.session, failure.run) for failure in group}) > 1
    ]
    refresh(scope)
    return findings
