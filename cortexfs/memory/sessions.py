"""The user's past sessions, as memory reads them."""

import json
import os
from collections.abc import Iterator
from typing import Any

from cortexfs.host import files

MESSAGES = "messages.jsonl"
_WHOLE = 1 << 30


def folders(base: str) -> Iterator[str]:
    """Each session's path below a home or a space."""
    agents = (f"agent/{name}" for name in files.names(f"{base}/agent"))
    for sessions in (f"{owner}/session" for owner in (*agents, "chat")):
        yield from (
            f"{sessions}/{name}" for name in files.names(f"{base}/{sessions}") if name != "index"
        )


def journals(base: str) -> Iterator[tuple[str, os.stat_result]]:
    for folder in folders(base):
        with files.if_readable():
            yield f"{folder}/{MESSAGES}", os.lstat(f"{base}/{folder}/{MESSAGES}")


def label(folder: str) -> str:
    """AGENT/SESSION, from a path that `folders` gave."""
    return folder.removeprefix("agent/").replace("/session/", "/", 1)


def line(folder: str, name: str) -> str:
    return files.read_text(f"{folder}/{name}").removesuffix("\n")


def entries(file: str) -> Iterator[dict[str, Any]]:
    """One for each line of a journal; empty for a damaged line."""
    for data in (files.read(file, _WHOLE) or b"").splitlines():
        try:
            entry = json.loads(data)
        except (ValueError, RecursionError):
            entry = None
        yield entry if isinstance(entry, dict) else {}


def spoken(message: dict[str, Any]) -> str:
    """What the person or the model said. A tool's result, which may be a pack, is left out."""
    said = message.get("role") in ("user", "assistant") and not message.get("name")
    content = message.get("content")
    return content.strip() if said and isinstance(content, str) else ""


def transcript(file: str) -> str:
    """Line for line with the journal."""
    said = ((entry.get("role"), " ".join(spoken(entry).split())) for entry in entries(file))
    return "\n".join(text and f"{role}: {text}" for role, text in said)
