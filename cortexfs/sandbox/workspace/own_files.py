"""Telling whether a file that appears during a call can be left to the agent.

inotify does not say who wrote a file, and the user may save one while a command runs. So a file
stays unmasked only on evidence:

- a process of the sandbox has it open for writing;
- a command of the call names it as the output of a key generator; or
- it tells the agent nothing new: each of its words is in a call, in an earlier file of the agent's,
  or in a readable file that it may be a copy of.

The evidence holds for one version of the file. The next write is judged afresh.
"""

import os
import re
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress

from cortexfs.abi.limits import MIB
from cortexfs.host import files, linux
from cortexfs.sandbox.workspace.verdicts import words

_MAX_WORDS = 200_000
_MAX_SIBLINGS = 2000
_TEMPLATE = re.compile("example|sample|template|dist|default")
_GENERATED = re.compile(
    r"""(?:\s-(?:out|keyout|keystore|key-file)|\bssh-keygen\b[^\n;|&]{0,200}?\s-f)"""
    r"""\s+["']?([^\s"';|&]+)"""
)


def _is_open_for_writing(pid: int, info: os.stat_result) -> bool:
    for process in linux.descendants(pid):
        for entry in files.entries(f"/proc/{process}/fd"):
            with suppress(OSError):
                # The mode of the link is that of the descriptor.
                is_writing = entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                if is_writing and os.path.samestat(entry.stat(), info):
                    return True
    return False


class OwnFiles:
    """The evidence about the files of one sandbox."""

    def __init__(self, is_readable: Callable[[str], bool]) -> None:
        self._is_readable = is_readable
        self._words: set[str] = set()
        self._generated: set[str] = set()
        self._open: set[str] = set()
        self._versions: dict[str, tuple[int, str]] = {}

    def _learn(self, text: str) -> None:
        if len(self._words) > _MAX_WORDS:
            self._words.clear()
        self._words |= words(text[:MIB])

    def note_input(self, text: str) -> None:
        self._learn(text)
        self._generated |= {os.path.basename(path) for path in _GENERATED.findall(text[:MIB])}

    def calls_ended(self) -> None:
        self._generated.clear()
        self._open.clear()

    def is_unchanged(self, path: str) -> bool:
        """Whether the file is still the version that was found to be the agent's."""
        with suppress(OSError):
            info = os.lstat(path)
            return self._versions.get(path) == (info.st_ino, files.stamp(info))
        return False

    def _is_known(self, path: str, text: str, shown: str, others: Iterable[str]) -> bool:
        unknown = words(text) - words(shown) - self._words
        siblings = [entry.path for entry in files.entries(os.path.dirname(path))[:_MAX_SIBLINGS]]
        size = os.path.getsize(path)
        for other in (*siblings, *others):
            if not unknown:
                break
            with suppress(OSError):
                is_source = (
                    _TEMPLATE.search(os.path.basename(other)) or os.lstat(other).st_size == size
                )
                if other != path and is_source and self._is_readable(other):
                    unknown -= words(os.fsdecode(files.read(other, MIB) or b""))
        return not unknown

    def claim(self, path: str, pid: int, shown: str, others: Iterable[str]) -> bool:
        """Judge a file that was written during a call, and remember it if it is the agent's.

        `shown` is what its mask would show, and `others` are files that it may be a copy of.
        """
        try:
            info = os.lstat(path)
            was_open = path in self._open
            self._open.discard(path)
            if is_open := _is_open_for_writing(pid, info):
                self._open.add(path)
            if (data := files.read(path, MIB + 1)) is None:
                return False
            text = os.fsdecode(data)
            is_written = is_open or was_open or os.path.basename(path) in self._generated
            if not is_written and (
                len(data) > MIB or not self._is_known(path, text, shown, others)
            ):
                return False
        except OSError:
            return False
        self._learn(text)
        self._versions[path] = info.st_ino, files.stamp(info)
        return True
