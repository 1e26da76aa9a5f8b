"""The file in which a copy's summary is kept. It is derived, and may be deleted.

It is written with marshal, since loading msgspec would take a tenth of a list's time.
"""

import marshal
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from cortexfs.host import files

_FILE = "summary"
Merges = Literal["clean", "conflict"]


class ChangeSummary(NamedTuple):
    """What waits in a copy."""

    paths: Sequence[str] = ()
    """The changed files. A byte that is not UTF-8 is written as an escape."""
    files: int = 0
    added: int = 0
    removed: int = 0
    merges: Merges | None = None
    """How an apply would end now. None if no file waits, or the workspace is gone."""
    is_waiting: bool = False
    """Whether the user has yet to take or drop its files, commits or ignored files."""
    version: str = ""
    """It changes exactly when a file that git does not ignore does. Empty if there are no files."""
    is_dropped: bool = False


class StoredSummary(NamedTuple):
    """A summary, with all that shows whether it still holds."""

    summary: ChangeSummary
    last_change: tuple[int, int]
    was_in_use: bool
    digest: bytes
    """A hash of the changes whose lines were counted."""
    stamps: dict[bytes, str]
    """The files of the real tree on which `merges` depends, by their absolute paths."""
    description: str | None = None
    """The line for a list of sessions, once one has needed it."""


def stamp_at(path: bytes) -> str:
    """Return a string that changes with a file. A missing one's says if it has a folder."""
    try:
        info = os.lstat(path)
    except OSError as error:
        return f"missing {error.errno} {os.path.isdir(os.path.dirname(path))}"
    return f"{info.st_ctime_ns} {info.st_mtime_ns} {info.st_size} {info.st_ino}"


def load(folder: str) -> StoredSummary | None:
    with (
        suppress(OSError, ValueError, EOFError, TypeError),
        open(f"{folder}/{_FILE}", "rb", buffering=0) as file,
    ):
        summary, *rest = marshal.loads(file.readall())
        return StoredSummary(ChangeSummary(*summary), *rest)
    return None


def save(folder: str, stored: StoredSummary) -> None:
    with suppress(OSError):  # On a full disk it is worked out each time.
        plain: Any = (tuple(stored.summary), *stored[1:])
        data = marshal.dumps(plain)
        files.replace(f"{folder}/{_FILE}", data, durable=False)


def is_real_tree_unchanged(stored: StoredSummary) -> bool:
    return all(stamp_at(path) == stamp for path, stamp in stored.stamps.items())
