"""Tell cheaply whether the files on which a result rests are still as they were."""

import os
import time

from cortexfs.host.files import TICK_NS


def _version(path: str) -> tuple[int, int, int] | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ctime_ns, info.st_ino, info.st_dev


class FileVersions:
    """The versions of some files and folders. A folder's changes with its entries.

    Links are followed, and a path that is missing counts too.
    """

    def __init__(self) -> None:
        self._known: dict[str, tuple[int, int, int] | None] = {}
        self._is_settled = True

    def add(self, *paths: str) -> None:
        """Call this before reading them, so that a change during the read shows."""
        for path in paths:
            if path not in self._known:
                self._known[path] = version = _version(path)
                if version and time.time_ns() - version[0] < TICK_NS:
                    self._is_settled = False  # It could change again, and keep its time.

    def are_current(self) -> bool:
        return self._is_settled and list(map(_version, self._known)) == list(self._known.values())
