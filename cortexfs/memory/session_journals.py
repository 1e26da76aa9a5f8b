"""Read the user's past sessions, for search, consolidation and reflection."""

import json
import os
from collections.abc import Iterator
from typing import Any

from cortexfs.abi.session_layout import INDEX, MESSAGES, sessions_folder
from cortexfs.host import files

_MAX_JOURNAL_BYTES = 1 << 30


def folders(base: str) -> Iterator[str]:
    """Yield the path of each session, relative to a user's home or a space."""
    for sessions in map(sessions_folder, [*files.visible_names(f"{base}/agent"), ""]):
        names = files.visible_names(f"{base}/{sessions}")
        yield from (f"{sessions}/{name}" for name in names if name != INDEX)


def journals(base: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative path and the status of each session's journal of messages."""
    for folder in folders(base):
        with files.if_readable():
            yield f"{folder}/{MESSAGES}", os.lstat(f"{base}/{folder}/{MESSAGES}")


def marker(store: str, session: str) -> str:
    """Return the file whose presence keeps alive what was captured from AGENT/SESSION."""
    agent, _, name = session.partition("/")
    return f"{os.path.dirname(store)}/{sessions_folder(agent)}/{name}/context/captured"


def is_captured(store: str, session: str) -> bool:
    return os.path.exists(marker(store, session))


def line(folder: str, name: str) -> str:
    """Return the content of one of a session's single-line files."""
    return files.read_text(f"{folder}/{name}").removesuffix("\n")


def copy_of(folder: str) -> str:
    """Return the id of the private copy that a session works in, or ""."""
    copy = next(entries(f"{folder}/context/session.json"), {}).get("copy")
    return copy if isinstance(copy, str) else ""


def entries(file: str) -> Iterator[dict[str, Any]]:
    """Yield an object for each line of a journal. A damaged line yields an empty one."""
    for data in (files.read(file, _MAX_JOURNAL_BYTES) or b"").splitlines():
        try:
            entry = json.loads(data)
        except (ValueError, RecursionError):
            entry = None
        yield entry if isinstance(entry, dict) else {}


def spoken(message: dict[str, Any]) -> str:
    """Return the text of a message from the user or the model, and "" for any other.

    Tool results are excluded, because they may contain a memory pack.
    """
    is_speech = message.get("role") in ("user", "assistant") and not message.get("name")
    content = message.get("content")
    return content.strip() if is_speech and isinstance(content, str) else ""


def transcript(file: str) -> str:
    """Return a journal as plain text, with one line for each line of the journal."""
    turns = ((entry.get("role"), " ".join(spoken(entry).split())) for entry in entries(file))
    return "\n".join(text and f"{role}: {text}" for role, text in turns)
