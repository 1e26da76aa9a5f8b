"""The connections that a runtime keeps between its checkpoints, for a few recent workspaces.

A checkpoint with a connection of its own would spend most of its time on that: SQLite reads the
schema and makes a write-ahead log, and at the end merges the log and removes it.
"""

import os
import sqlite3
import threading
from contextlib import suppress

_MAX_KEPT = 4
# By path, with the most recent last: the file's inode, and the connection.
_kept: dict[str, tuple[int, sqlite3.Connection]] = {}
_lock = threading.Lock()


def inode(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_ino
    return 0


def take(path: str) -> sqlite3.Connection | None:
    """Return a connection to the file that is at `path` now, if one is kept."""
    with _lock:
        opened, db = _kept.pop(path, (0, None))
    if db and opened != inode(path):
        db.close()  # The user has removed the file, and a new one must not meet its log.
        return None
    return db


def keep(path: str, opened: int, db: sqlite3.Connection) -> None:
    """Take over a connection that is in no transaction. `opened` is the inode of its file."""
    with suppress(OSError):
        os.utime(path)  # Only its log may have changed, and a file that looks unused is removed.
    with _lock:
        _, surplus = _kept.pop(path, (0, None))
        if len(_kept) == _MAX_KEPT:
            _, surplus = _kept.pop(next(iter(_kept)))
        _kept[path] = opened, db
    if surplus:
        surplus.close()
