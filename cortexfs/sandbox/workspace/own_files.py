"""Telling whether a file that appears during a call can be left to the agent.

inotify does not say who wrote a file, and the user may save one while a command runs. So a file
stays unmasked only on evidence:

- a command of the call names it as the output of a key generator; or
- it tells the agent nothing new: each of its words is in a call, in an earlier file of the agent's,
  or in a readable file that it may be a copy of.

That a process of the sandbox had the file open is no evidence: the user may write it before the
event is handled. The evidence holds for one version of the file. The next write is judged afresh.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from cortexfs.abi.limits import MIB
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.host import files
from cortexfs.sandbox.workspace.verdicts import words

_MAX_WORDS = 200_000
_MAX_SIBLINGS = 2000
_TEMPLATE = lazy_pattern("example|sample|template|dist|default")
_GENERATED = lazy_pattern(
    r"""(?:\s-(?:out|keyout|keystore|key-file)|\bssh-keygen\b[^\n;|&]{0,200}?\s-f)"""
    r"""\s+["']?([^\s"';|&]+)"""
)


class OwnFiles:
    """The evidence about the files of one sandbox."""

    def __init__(self, is_readable: Callable[[str], bool]) -> None:
        self._is_readable = is_readable
        self._words: set[str] = set()
        self._generated: set[str] = set()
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

    def is_unchanged(self, path: str) -> bool:
        """Whether the file is still the version that was found to be the agent's."""
        with suppress(OSError):
            info = os.lstat(path)
            return self._versions.get(path) == (info.st_ino, files.stamp(info))
        return False

    def _readable_words(self, path: str, size: int) -> set[str]:
        """Return the words of a readable file, if it is a template or has that size."""
        with suppress(OSError):
            info = os.lstat(path)
            is_source = info.st_size == size or _TEMPLATE.search(os.path.basename(path))
            if is_source and self._is_readable(path):
                data = files.read(path, MIB) or b""
                # The user may have saved a secret into it since it was found readable.
                if files.stamp(os.lstat(path)) == files.stamp(info):
                    return words(os.fsdecode(data))
        return set()

    def _is_known(self, path: str, data: bytes, shown: str, others: Iterable[str]) -> bool:
        unknown = words(os.fsdecode(data)) - words(shown) - self._words
        siblings = [entry.path for entry in files.entries(os.path.dirname(path))[:_MAX_SIBLINGS]]
        for other in (*siblings, *others):
            if unknown and other != path:
                unknown -= self._readable_words(other, len(data))
        return not unknown

    def claim(self, path: str, shown: str, others: Iterable[str]) -> bool:
        """Judge a file that was written during a call, and remember it if it is the agent's.

        `shown` is what its mask would show, and `others` are files that it may be a copy of.
        """
        try:
            info = os.lstat(path)
        except OSError:
            return False
        if (data := files.read(path, MIB + 1)) is None or len(data) > MIB:
            return False
        is_generated = os.path.basename(path) in self._generated
        if not is_generated and not self._is_known(path, data, shown, others):
            return False
        self._learn(os.fsdecode(data))
        self._versions[path] = info.st_ino, files.stamp(info)
        return True
