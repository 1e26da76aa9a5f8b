"""Whether git made a file what it is. Git is only asked, in ways that run no hook or filter."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from cortexfs.guard import activity
from cortexfs.guard.damage import Content
from cortexfs.guard.files import folders_of
from cortexfs.host import git

_LOG_LINE = re.compile(rb"^(\w+) (\w+) [^\t\n]*> (\d+) [+-]\d+", re.MULTILINE)
_MAX_MOVES = 200
_STALE_LOCK_SECONDS = 3


def _first_line(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return os.fsdecode(file.readline(8192)).strip()
    return ""


def _moves(log: str, since: float) -> list[tuple[bytes, bytes]]:
    """The old and the new commit of a reference's recent changes."""
    if not os.path.isfile(log):
        return []
    with open(log, "rb") as file:
        file.seek(max(0, os.path.getsize(log) - (1 << 18)))
        lines = _LOG_LINE.findall(file.read())
    return [(old, new) for old, new, when in lines if int(when) >= int(since)][-_MAX_MOVES:]


class Repository(NamedTuple):
    top: str
    folder: str

    def is_busy(self) -> bool:
        """Git holds this lock while it changes files. One that a crash left does not count."""
        lock = f"{self.folder}/index.lock"
        return os.path.lexists(lock) and (
            activity.age(lock) < _STALE_LOCK_SECONDS or activity.git_runs_in(self.top)
        )

    def _held_lately(self, name: str, since: float, seen: float) -> bool:
        """Whether HEAD, a commit that it has just left, or a new stash has the file."""
        common = os.path.join(self.folder, _first_line(f"{self.folder}/commondir"))
        commits = [b"HEAD", *(old for old, _ in _moves(f"{self.folder}/logs/HEAD", since))]
        stashes = f"{common}/logs/refs/stash"
        commits += [stash for _, stash in _moves(stashes, since)]
        # The third parent has the untracked files, which git may take long to clean away.
        commits += [stash + b"^3" for _, stash in _moves(stashes, seen)]
        asked = b"".join(b"%s:%s\n" % (commit, os.fsencode(name)) for commit in commits)
        answers = git.ask(self.top, "cat-file", "--batch-check=%(objecttype)", given=asked)
        return b"blob" in (answers or b"").split(b"\n")

    def doing(
        self, path: str, now: Content | None, since: float, seen: float, *, is_known: bool
    ) -> str:
        """`conflict`, `removed` or `written` if that is what git did after `since`.

        The file was last good at `seen`. `is_known` says that `now` was a good version once,
        since a popped stash leaves no other trace.
        """
        name = os.path.relpath(path, self.top)
        listed = git.ask(self.top, "ls-files", "--stage", "-t", "-z", "--", name) or b""
        if not (entry := listed.partition(b"\t")[0]):
            return "removed" if now is None and self._held_lately(name, since, seen) else ""
        tag, _, blob, stage = entry.decode().split()
        if stage != "0":
            return "conflict"
        if now is None:
            return "removed" if tag == "S" else ""  # Left out by a sparse checkout.
        # Git writes the index after the files. Without that, a likeness is chance.
        if os.stat(f"{self.folder}/index").st_mtime_ns < os.lstat(path).st_mtime_ns:
            return ""
        if is_known:
            return "written"
        if (indexed := git.ask(self.top, "cat-file", "blob", blob)) is None:
            return ""
        return "written" if indexed.replace(b"\r", b"") == now.data.replace(b"\r", b"") else ""


def repository_of(path: str) -> Repository | None:
    for top in reversed(folders_of(path)):
        if os.path.isdir(f"{top}/.git"):
            return Repository(top, f"{top}/.git")
        if (pointer := _first_line(f"{top}/.git")).startswith("gitdir:"):
            return Repository(top, os.path.join(top, pointer.removeprefix("gitdir:").strip()))
    return None
