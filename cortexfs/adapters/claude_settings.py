"""Merge Claude Code's settings, just before it starts. This runs in the sandbox.

It takes only one `--settings`, and that ranks above its files. So ours, the user's own flag and the
settings from the user's home go into one file, and the last only where no file in here has a value.
"""

import json
import os
from contextlib import suppress
from typing import Any

MERGED, USERS = "/tmp/cortexfs/settings.json", "/tmp/cortexfs/user-settings.json"
_FLAG = b"--settings"


def _load(path: str) -> Any:
    with open(path, "rb") as file:
        return json.load(file)


def _merged(lower: Any, higher: Any) -> Any:
    """Merge as Claude Code merges its files, in which lists add up."""
    if isinstance(lower, dict) and isinstance(higher, dict):
        return lower | {key: _merged(lower.get(key), value) for key, value in higher.items()}
    if isinstance(lower, list) and isinstance(higher, list):
        return lower + [item for item in higher if item not in lower]
    return higher


def _overridden(lower: Any, higher: Any) -> Any:
    """Return `lower`, with the single values that `higher` also has taken from there."""
    if isinstance(lower, dict) and isinstance(higher, dict):
        return {key: _overridden(value, higher.get(key, value)) for key, value in lower.items()}
    return lower if isinstance(lower, dict | list) else higher


def _given(words: list[bytes]) -> tuple[list[bytes], Any]:
    """Take the user's `--settings` out. One that is invalid stays, for Claude Code to report."""
    for index, word in enumerate(words[2:], 2):
        flag, has_value, value = word.partition(b"=")
        if word == b"--":
            break
        if flag == _FLAG:
            with suppress(OSError, ValueError, IndexError):
                text = os.fsdecode(value if has_value else words[index + 1])
                given = json.loads(text) if text.lstrip().startswith("{") else _load(text)
                if isinstance(given, dict):
                    return words[:index] + words[index + (1 if has_value else 2) :], given
    return words, {}


def last_step(words: list[bytes]) -> list[bytes]:
    settings = _load(USERS)
    home = os.path.expanduser("~/.claude/settings.json")
    for path in (home, ".claude/settings.json", ".claude/settings.local.json"):
        with suppress(OSError, ValueError, RecursionError):
            settings = _overridden(settings, _load(path))
    words, given = _given(words)
    settings = _merged(_merged(settings, given), _load(MERGED))
    with open(MERGED, "w") as file:
        json.dump(settings, file)
    return words
