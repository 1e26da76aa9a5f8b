"""Connect to a database of checkpoints. A runtime keeps the connections of a few workspaces.

A checkpoint with a connection of its own would spend most of its time on that: SQLite reads the
schema and makes a write-ahead log, and at the end merges the log and removes it.
"""

import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import msgspec

from cortexfs.abi.errors import CtxError

_FULL_DISK = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")
_MAX_KEPT = 4
# By path, with the most recent last: the file's inode, and the connection.
_kept: dict[str, tuple[int, sqlite3.Connection]] = {}
_lock = threading.Lock()


def _inode(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_ino
    return 0


def _take(path: str) -> sqlite3.Connection | None:
    """Return a connection to the file that is at `path` now, if one is kept."""
    with _lock:
        opened, db = _kept.pop(path, (0, None))
    if db and opened != _inode(path):
        db.close()  # The user has removed the file, and a new one must not meet its log.
        return None
    return db


def _keep(path: str, opened: int, db: sqlite3.Connection) -> None:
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


@contextmanager
def connect(
    path: str, what: str, remedy: str, *, is_kept: bool = False
) -> Iterator[sqlite3.Connection]:
    """Open a database. Its failures become a CtxError about `what`, with `remedy` for damage."""
    try:
        db = _take(path) if is_kept else None
        db = db or sqlite3.connect(path, timeout=600, isolation_level=None, check_same_thread=False)
        with ExitStack() as unless_kept:
            unless_kept.callback(db.close)
            opened = _inode(path)
            yield db
            if is_kept:
                unless_kept.pop_all()
                _keep(path, opened, db)
    except (sqlite3.Error, zlib.error, msgspec.DecodeError) as error:
        # A full disk also shows as a failure to make one of the database's side files.
        is_full = getattr(error, "sqlite_errorname", "").startswith(_FULL_DISK)
        remedy = f"free some disk space; if the file is damaged, {remedy}"
        raise CtxError("ENOSPC" if is_full else "EIO", f"{what}: {error}", remedy) from None
