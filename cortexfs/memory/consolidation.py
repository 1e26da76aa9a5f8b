"""Turn each finished session into one note, which supersedes what was captured from its runs.

A session that is continued later gets a new version.
"""

import os
from collections.abc import Callable, Iterator
from typing import Any

from cortexfs.abi.session_layout import session_label
from cortexfs.host import files
from cortexfs.memory import capture, notes, records, session_journals, waiting
from cortexfs.memory.scope import MemoryScope, scope_folder
from cortexfs.memory.search.index import refresh, with_index

INSTRUCTION = (
    "This is the record of a finished session. Write a short note for whoever works on the"
    " project next: what was asked, what was decided and why, what changed, and what is left."
    " Keep names, paths and numbers exact. Write only the note."
)
_FINISHED = ("done", "error", "cancelled")


def _edited_paths(message: dict[str, Any]) -> Iterator[str]:
    for call in records.list_of(message, "tool_calls"):
        match call:
            case {"arguments": {"tool": "fs.write" | "fs.replace", "input": {"path": str(path)}}}:
                yield path
            case {"name": "fs.write" | "fs.replace", "arguments": {"path": str(path)}}:
                yield path


def _extract(messages: list[dict[str, Any]]) -> str:
    """Return the session's questions, its final answers and the files that it edited."""
    blocks: list[str] = []
    said: list[str] = []
    for message in messages:
        text = session_journals.spoken(message)
        if text and message["role"] == "user":
            said.append(text)
        elif text and not message.get("tool_calls"):
            blocks.append(capture.as_body(said, text))
            said = []
    blocks = list(filter(None, [*blocks, capture.as_body(said, "")]))
    if files := dict.fromkeys(path for message in messages for path in _edited_paths(message)):
        blocks.append(f"Edits were tried in: {', '.join(files)}")
    return "\n\n".join(blocks)


def consolidate(
    scope: MemoryScope, summarise: Callable[[str], str] | None = None
) -> Iterator[dict[str, str]]:
    """Write a note for each finished session that has none, and yield a summary of each.

    `scope` must include every project.
    """
    if not capture.is_on(scope):
        return
    base = os.path.dirname(scope.store)
    with files.locked(f"{scope.instance.private()}/memory/consolidating"):
        existing = with_index(scope, lambda index: index.records("f.id GLOB 'session-*'"))
        known = {note.id for note in existing}
        latest = {note.id[:18]: note.id for note in reversed(existing)}
        captured: dict[str, list[records.Record]] = {}
        for record in with_index(scope, lambda index: index.records("f.kind = 'session'")):
            captured.setdefault(record.session, []).append(record)
        for path, status in session_journals.journals(base):
            name, folder = (
                session_label(os.path.dirname(path)),
                os.path.dirname(f"{base}/{path}"),
            )
            state = session_journals.line(folder, "state")
            # A removed session's name can be reused, so the id depends on the first line too.
            start = (files.read(f"{base}/{path}", 1 << 16) or b"").partition(b"\n")[0]
            series = f"session-{records.derived_id(name + os.fsdecode(start))}"
            if state not in _FINISHED or (note_id := f"{series}-{status.st_size}") in known:
                continue
            control = f"{scope.instance.root}/agent/{name.partition('/')[0]}.d/capture"
            if "off" in files.read_text(control).split():
                continue
            turns = captured.get(name, [])
            if copy := session_journals.copy_of(folder):
                if waiting.held(scope.instance, copy):
                    continue
                # The journal also has what was concluded from work that was discarded.
                text = "\n\n".join(turn.read()[1] for turn in reversed(turns))
            else:
                text = _extract(list(session_journals.entries(f"{base}/{path}")))
            if not text:
                continue
            summary = summarise(text).strip() if summarise else ""
            text = summary if capture.is_answer(summary) else text
            own_scope = MemoryScope(
                scope.instance, session_journals.line(folder, "workspace"), scope.space
            )
            fields: records.Fields = {"id": note_id, "time": records.timestamp(status.st_mtime_ns)}
            replaced = list(filter(None, [latest.get(series), *(turn.id for turn in turns)]))
            fields |= {"source": f"session:{name}", "supersedes": replaced}
            body = f"# Session {name} ({state})\n\n{text}"
            # By now, another project's folder may have the path of the session's workspace.
            project = turns[0].project if turns else own_scope.project
            home = scope_folder(scope.store, project) if turns else own_scope.folder(private=True)
            notes.store(scope, home, "note", body, fields)
            yield {"id": note_id, "session": name, "project": project}
    refresh(scope)
