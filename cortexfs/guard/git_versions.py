"""Decide whether git caused a change to a guarded file. The queries run no hook or filter."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from cortexfs.guard import activity
from cortexfs.guard.damage import Content
from cortexfs.guard.guarded_files import folders_of
from cortexfs.host import git

_LOG_LINE = re.compile(rb"^(\w+) (\w+) [^\t\n]*> (\d+) [+-]\d+", re.MULTILINE)
_MAX_REFLOG_ENTRIES = 200
_STALE_LOCK_SECONDS = 3


def _first_line(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return os.fsdecode(file.readline(8192)).strip()
    return ""


def _reflog_entries(log: str, since: float) -> list[tuple[bytes, bytes]]:
    """Return the old and the new commit of each recent entry in a reflog."""
    if not os.path.isfile(log):
        return []
    with open(log, "rb") as file:
        file.seek(max(0, os.path.getsize(log) - (1 << 18)))
        lines = _LOG_LINE.findall(file.read())
    recent = [(old, new) for old, new, when in lines if int(when) >= int(since)]
    return recent[-_MAX_REFLOG_ENTRIES:]


class Repository(NamedTuple):
    """A git repository: the top of its working tree, and its git directory."""

    top: str
    folder: str

    def is_busy(self) -> bool:
        """Whether git holds the index lock. A lock that a crash left does not count."""
        lock = f"{self.folder}/index.lock"
        return os.path.lexists(lock) and (
            activity.age(lock) < _STALE_LOCK_SECONDS or activity.git_runs_in(self.top)
        )

    def _had_recently(self, name: str, since: float, seen: float) -> bool:
        """Whether HEAD, a commit that it has just left, or a new stash has the file."""
        common = os.path.join(self.folder, _first_line(f"{self.folder}/commondir"))
        commits = [b"HEAD", *(old for old, _ in _reflog_entries(f"{self.folder}/logs/HEAD", since))]
        stashes = f"{common}/logs/refs/stash"
        commits += [stash for _, stash in _reflog_entries(stashes, since)]
        # A stash's third parent holds the untracked files, which git may be slow to remove.
        commits += [stash + b"^3" for _, stash in _reflog_entries(stashes, seen)]
        queries = b"".join(b"%s:%s\n" % (commit, os.fsencode(name)) for commit in commits)
        answers = git.query(self.top, "cat-file", "--batch-check=%(objecttype)", stdin=queries)
        return b"blob" in (answers or b"").split(b"\n")

    def action_on(
        self, path: str, now: Content | None, since: float, seen: float, *, is_known: bool
    ) -> str:
        """Return what git did to a file after `since`: `conflict`, `removed`, `written` or "".

        The file was last good at `seen`. `is_known` says that `now` was once a good version, which
        is the only trace that a popped stash leaves.
        """
        name = os.path.relpath(path, self.top)
        listed = git.query(self.top, "ls-files", "--stage", "-t", "-z", "--", name) or b""
        if not (entry := listed.partition(b"\t")[0]):
            return "removed" if now is None and self._had_recently(name, since, seen) else ""
        tag, _, blob, stage = entry.decode().split()
        if stage != "0":
            return "conflict"
        if now is None:
            return "removed" if tag == "S" else ""  # A sparse checkout left it out.
        # Git writes the index after the files, so with an older index a match is a coincidence.
        if os.stat(f"{self.folder}/index").st_mtime_ns < os.lstat(path).st_mtime_ns:
            return ""
        if is_known:
            return "written"
        if (indexed := git.query(self.top, "cat-file", "blob", blob)) is None:
            return ""
        return "written" if indexed.replace(b"\r", b"") == now.data.replace(b"\r", b"") else ""


def repository_of(path: str) -> Repository | None:
    """Return the innermost repository or linked worktree that holds `path`."""
    for top in reversed(folders_of(path)):
        if os.path.isdir(f"{top}/.git"):
            return Repository(top, f"{top}/.git")
        if (pointer := _first_line(f"{top}/.git")).startswith("gitdir:"):
            return Repository(top, os.path.join(top, pointer.removeprefix("gitdir:").strip()))
    return None
