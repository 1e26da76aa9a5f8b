"""Decide which files a checkpoint ignores, as git would. A later scan can reuse the same rules."""

import os
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct

from cortexfs.abi.text import decode
from cortexfs.host import git


class Rules(Struct):
    """The ignore rules that one scan used. They are stored with its checkpoint."""

    files: dict[bytes, str] = {}
    """The text of each folder's .gitignore, by the folder's path with a closing slash."""
    outside: str = ""
    """The text of the user's and the repository's exclude files."""
    tracked: list[bytes] = []
    """The paths that git tracks although a rule matches them."""
    nested: dict[bytes, tuple[str, list[bytes]]] = {}
    """`outside` and `tracked` for each submodule or nested repository, by its folder."""
    stored: dict[bytes, list[bytes]] = {}
    """The names of the ignored entries that are stored all the same, by their folder."""
    unlisted: list[bytes] = []
    """The ignored folders that have too many entries for that."""


def _read_text(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return decode(file.read(1 << 20))
    return ""


def _git(workspace: str, *words: str) -> bytes:
    return git.query(workspace, *words, seconds=30) or b""


@lru_cache(256)
def _ask_git(workspace: str, version: object) -> tuple[str, str, list[bytes]]:
    """Return the user's and the repository's exclude files, and the ignored but tracked paths.

    This takes as long as a whole scan, so the answer is cached while `version` stays the same.
    """
    named = os.fsdecode(_git(workspace, "config", "--global", "--path", "core.excludesFile"))
    tracked = _git(workspace, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
    own = ""
    if os.path.isfile(f"{workspace}/.git") or os.path.lexists(f"{workspace}/.git/commondir"):
        own = os.fsdecode(_git(workspace, "rev-parse", "--git-path", "info/exclude")).strip()
    return (
        named.strip(),
        os.path.join(workspace, own or ".git/info/exclude"),
        tracked.split(b"\0")[:-1],
    )


def outer_rules(workspace: str) -> Rules:
    """Return the rules from outside the tree. A scan adds each .gitignore that it finds."""
    if not os.path.lexists(f"{workspace}/.git"):
        return Rules()
    try:
        version: object = os.stat(f"{workspace}/.git/index").st_ctime_ns
    except OSError:
        version = object()  # A linked worktree's index is elsewhere, so ask git each time.
    named, own, tracked = _ask_git(workspace, version)
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    texts = map(_read_text, (named or f"{config}/git/ignore", own))
    lines = (line for text in texts for line in text.split("\n") if line[:1] not in "#")
    return Rules({}, "\n".join(lines), tracked)


_last_rules: dict[str, tuple[str, dict[bytes, str]]] = {}


def outdated(workspace: str, rules: Rules) -> bool:
    """Whether a scan found other rules than the previous one. If so, clear git's cached answer."""
    texts = rules.outside, rules.files
    if _last_rules.setdefault(workspace, texts) == texts:
        return False
    _last_rules[workspace] = texts
    _ask_git.cache_clear()
    return True
