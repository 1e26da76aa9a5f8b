"""What a checkpoint leaves out, as git would. The rules can be frozen, and used again later."""

import os
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct

from cortexfs.abi.ignore import rules_of
from cortexfs.host import git


class Rules(Struct):
    files: dict[bytes, str] = {}
    """The text of each folder's .gitignore, by the folder's path with a closing slash."""
    outside: str = ""
    """The user's own and the repository's exclude files."""
    tracked: list[bytes] = []
    """What git tracks although a rule matches it."""


Layers = tuple[tuple[bytes, str], ...]


def ignores(layers: Layers, path: bytes) -> bool:
    """`layers` holds each rule file's folder and text, outermost first."""
    for folder, text in reversed(layers):
        verdict = rules_of(text)(os.fsdecode(path[len(folder) :]))
        if verdict is not None:
            return verdict
    return False


def _text(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(1 << 20).decode("utf-8-sig", "replace")
    return ""


def _git(workspace: str, *words: str) -> bytes:
    return git.ask(workspace, *words, seconds=30) or b""


@lru_cache(16)
def _ask_git(workspace: str, version: object) -> tuple[str, list[bytes]]:
    """It takes as long as a whole scan, so the answer is kept while `version` stays the same."""
    named = os.fsdecode(_git(workspace, "config", "--global", "--path", "core.excludesFile"))
    tracked = _git(workspace, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
    return named.strip(), tracked.split(b"\0")[:-1]


def outer_rules(workspace: str) -> Rules:
    """Those that lie outside the tree. A scan adds the .gitignore files as it meets them."""
    if not os.path.lexists(f"{workspace}/.git"):
        return Rules()
    try:
        version: object = os.stat(f"{workspace}/.git/index").st_ctime_ns
    except OSError:
        version = object()  # A linked worktree's index lies elsewhere, so git is asked each time.
    named, tracked = _ask_git(workspace, version)
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    texts = _text(named or f"{config}/git/ignore"), _text(f"{workspace}/.git/info/exclude")
    lines = (line for text in texts for line in text.splitlines() if line.strip()[:1] not in "#")
    return Rules({}, "\n".join(lines), tracked)


_last_met: dict[str, tuple[str, dict[bytes, str]]] = {}


def outdated(workspace: str, met: Rules) -> bool:
    """Whether a scan met other rules than the one before. If so, git's answer is forgotten."""
    texts = met.outside, met.files
    if _last_met.setdefault(workspace, texts) == texts:
        return False
    _last_met[workspace] = texts
    _ask_git.cache_clear()
    return True
