"""Tell cheaply whether the files on which a result rests are still as they were."""

import marshal
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from cortexfs import __version__
from cortexfs.host import files

T = TypeVar("T")
Version = tuple[int, ...] | None


def _version(path: str) -> Version:
    try:
        return files.version_of(os.stat(path))
    except OSError:
        return None


class FileVersions:
    """The versions of some files and folders. A folder's changes with its entries.

    Links are followed, and a path that is missing counts too.
    """

    def __init__(self, known: dict[str, Version] | None = None) -> None:
        self.known = known or {}
        self.is_settled = True

    def add(self, *paths: str) -> None:
        """Call this before reading them, so that a change during the read shows."""
        for path in paths:
            if path not in self.known:
                self.known[path] = version = _version(path)
                if version and time.time_ns() - version[0] < files.TICK_NS:
                    self.is_settled = False  # It could change again, and keep its time.

    def are_current(self) -> bool:
        return self.is_settled and list(map(_version, self.known)) == list(self.known.values())


_remembered: dict[str, tuple[FileVersions, Any]] = {}


def remembered(path: str, look: Callable[[FileVersions], T]) -> T:
    """Return what `look` finds, or found last if the files that it added are unchanged.

    The result is kept in the private file `path`, so that it also serves a runtime that has just
    woken. It must be of the types that `marshal` takes, and the caller must not change it.
    """
    if path not in _remembered:
        with suppress(OSError, EOFError, ValueError, TypeError):
            version, known, stored = marshal.loads(files.read(path) or b"")
            if version == __version__:
                _remembered[path] = FileVersions(known), stored
    found: T
    if (last := _remembered.get(path)) and last[0].are_current():
        found = last[1]
        return found
    found = look(versions := FileVersions())
    _remembered[path] = versions, found
    if versions.is_settled:
        with suppress(OSError):
            data = marshal.dumps((__version__, versions.known, found))  # type: ignore[arg-type]
            files.replace(path, data, durable=False, mode=0o600)
    return found
