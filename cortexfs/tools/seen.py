"""Which version of a file the model last saw, so that a write does not replace a newer one.

The runtime keeps the stamps, since they must outlast the sandbox. It sends them with each call
that may overwrite a file, and the result brings back the stamp of the file that the call used.
"""

import os
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from cortexfs.tools.protocol import FileStamp


@dataclass
class SeenFiles:
    """The stamps during one call in a worker."""

    known: dict[str, str] = field(default_factory=dict)
    used: FileStamp | None = None

    def has_changed(self, path: str) -> bool:
        """Whether the file differs from when the model last read or wrote it, if it ever did."""
        now = _stamp(path)
        return bool(now.stamp) and self.known.get(now.path, now.stamp) != now.stamp

    def note(self, path: str, *, is_current: bool = True) -> None:
        """Report the file that this call used, and whether the model now knows its content."""
        now = _stamp(path)
        # A name that is not UTF-8 cannot be sent.
        if not any("\ud800" <= char <= "\udfff" for char in now.path):
            self.used = now if is_current else FileStamp(now.path, "")


def _stamp(path: str) -> FileStamp:
    with suppress(OSError):
        info = os.stat(path)
        return FileStamp(os.path.realpath(path), f"{info.st_mtime_ns} {info.st_size}")
    return FileStamp(path, "")


_current = ContextVar[SeenFiles]("seen")


def begin(known: dict[str, str]) -> SeenFiles:
    _current.set(files := SeenFiles(known))
    return files


def current() -> SeenFiles:
    return _current.get(None) or SeenFiles()
