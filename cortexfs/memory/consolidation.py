"""Rolling finished sessions into notes. A session that goes on later gets a new version."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from cortexfs.host import files
from cortexfs.memory import notes, records, sessions
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import consult, refresh
from cortexfs.memory.search.passages import without_packs

INSTRUCTION = (
    "This is the record of a finished session. Write a short note for whoever works on the"
    " project next: what was asked, what was decided and why, what changed, and what is left."
    " Keep names, paths and numbers exact. Write only the note."
)
_FINISHED = ("done", "error", "cancelled")
_MAX_CHARACTERS = 4000


def _clipped(text: str) -> str:
    half = _MAX_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n[…]\n{text[-half:]}"


def _written(message: dict[str, Any]) -> Iterator[str]:
    for call in records.list_of(message, "tool_calls"):
        match call:
            case {"arguments": {"tool": "fs.write" | "fs.replace", "input": {"path": str(path)}}}:
                yield path
            case {"name": "fs.write" | "fs.replace", "arguments": {"path": str(path)}}:
                yield path


def _digest(messages: list[dict[str, Any]]) -> str:
    """What was asked, what was answered in the end, and which files were edited."""
    blocks = [
        f"{'Asked' if message['role'] == 'user' else 'Answered'}: {_clipped(text)}"
        for message in messages
        if (text := without_packs(sessions.spoken(message)).strip())
        and not message.get("tool_calls")
    ]
    if files := dict.fromkeys(path for message in messages for path in _written(message)):
        blocks.append(f"Edits were tried in: {', '.join(files)}")
    return "\n\n".join(blocks)


def consolidate(
    view: MemoryScope, summarise: Callable[[str], str] | None = None
) -> Iterator[dict[str, str]]:
    """Yields each new note. `view` must reach every project."""
    base = os.path.dirname(view.store)
    with files.locked(f"{view.instance.private()}/memory/consolidating"):
        made = consult(view, lambda index: index.records("f.id GLOB 'session-*'"))
        known, latest = {one.id for one in made}, {one.id[:18]: one.id for one in reversed(made)}
        for path, found in sessions.journals(base):
            name, folder = sessions.label(os.path.dirname(path)), os.path.dirname(f"{base}/{path}")
            state = sessions.line(folder, "state")
            # A removed session's name can be used again; the first line tells the two apart.
            start = (files.read(f"{base}/{path}", 1 << 16) or b"").partition(b"\n")[0]
            series = f"session-{records.derived_id(name + os.fsdecode(start))}"
            if state not in _FINISHED or (identity := f"{series}-{found.st_size}") in known:
                continue
            if not (text := _digest(list(sessions.entries(f"{base}/{path}")))):
                continue
            text = (summarise(text).strip() if summarise else "") or text
            own = MemoryScope(view.instance, sessions.line(folder, "workspace"), view.space)
            fields = {"id": identity, "time": records.moment(found.st_mtime_ns)}
            fields |= {"source": f"session:{name}", "supersedes": latest.get(series, "")}
            body = f"# Session {name} ({state})\n\n{text}"
            notes.store(view, own.folder(private=True), "note", body, fields)
            yield {"id": identity, "session": name, "project": own.project}
    refresh(view)
