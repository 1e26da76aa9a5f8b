"""What a project's files and repository tell about a copy's start."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from cortexfs.host import files, git, linux
from cortexfs.host.tree_copy import Walk, walk

_SECONDS = 120


def _identity(info: os.stat_result) -> tuple[int, int, int]:
    return info.st_ino, info.st_mtime_ns, info.st_size


class Project:
    """The real tree of some copies. Create it before any of them is made.

    A snapshot links to the user's files, which changes their ctime.
    """

    def __init__(self, workspace: str, *, is_wanted: bool = True) -> None:
        self.workspace = workspace
        self.is_present = (
            is_wanted and files.is_folder(workspace) and os.access(workspace, os.R_OK | os.X_OK)
        )
        self._changed = {
            path: (info.st_ctime, _identity(info))
            for name in self.top_names()
            for path, info in self.walk(name)
        }

    def top_names(self) -> list[bytes]:
        if not self.is_present:
            return []
        return [name for name in os.listdir(os.fsencode(self.workspace)) if name != b".git"]

    def walk(self, path: bytes) -> Walk:
        if self.is_present:
            yield from walk(self.workspace, path)

    def status(self, path: bytes) -> os.stat_result | None:
        with closing(self.walk(path)) as entries:
            return next((info for _, info in entries), None)

    def is_unchanged_since(self, moment: float, path: bytes) -> bool:
        if path not in self._changed or not (info := self.status(path)):
            return False
        changed, identity = self._changed[path]
        return changed < moment and identity == _identity(info)

    def is_born_since(self, moment: float, path: bytes) -> bool:
        *folders, name = os.fsdecode(path).split("/")
        with suppress(OSError), files.open_folder(None, self.workspace, *folders) as fd:
            return (linux.birth_time(fd, name) or 0) >= moment
        return False

    def _git(self, *words: str, stdin: bytes = b"") -> bytes:
        if not self.is_present:
            return b""
        return git.query(self.workspace, *words, stdin=stdin, seconds=_SECONDS) or b""

    def objects_among(self, ids: Iterable[str]) -> set[str]:
        """Return those of the ids that the user's repository has."""
        asked = "".join(f"{id}\n" for id in ids if id).encode()
        answer = self._git("cat-file", "--batch-check=%(objectname)", stdin=asked)
        return set(filter(str.isalnum, answer.decode().splitlines()))

    def files_of(self, commit: str) -> Iterator[bytes]:
        if commit:
            yield from self._git("ls-tree", "-r", "-z", "--name-only", commit).split(b"\0")
