"""Keep the write-ahead logs of the databases that a runtime has used lately.

SQLite makes a log for a database's first connection, and merges and removes it after the last. Each
checkpoint has a connection of its own, and would spend most of its time on that. One more
connection, which stays open and holds no transaction, spares it both.
"""

import os
import sqlite3
import threading
from contextlib import suppress

_MAX_HELD = 4
# By path, with the most recent last: the file's inode, and the connection.
_held: dict[str, tuple[int, sqlite3.Connection]] = {}
_lock = threading.Lock()


def _inode(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_ino
    return 0


def hold(path: str) -> None:
    """Keep the log of the database that is now at `path`, if there is one."""
    with _lock:
        inode, held = _inode(path), _held.pop(path, None)
        if held and held[0] == inode:
            _held[path] = held
            return
        if held:  # The user has removed the file, and a new one must not meet its log.
            held[1].close()
        if len(_held) == _MAX_HELD:
            _held.pop(next(iter(_held)))[1].close()
        with suppress(sqlite3.Error):  # The checkpoint meets the same error, and reports it.
            if inode:
                db = sqlite3.connect(path, timeout=0, check_same_thread=False)
                db.execute("pragma schema_version").fetchall()
                _held[path] = inode, db
