"""Publish the status of a running process in a file, and read it from other processes.

A process writes a small JSON file, and holds a lock on a file beside it while it runs. If the lock
is free, the process is not running, and readers ignore the status. So a crash leaves nothing stale,
and a reader never waits for the process.
"""

import fcntl
import json
import os
import stat
import struct
from contextlib import AbstractContextManager, suppress
from typing import Any

from cortexfs.abi.limits import MIB
from cortexfs.host import files

_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def acquire_lock(path: str, *, wait: bool) -> int:
    """Lock `path` until the returned descriptor is closed.

    Without `wait`, raise BlockingIOError if the lock is taken.
    """
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, _WHOLE_FILE)
    except OSError:
        os.close(fd)
        raise
    return fd


class StatusFile:
    """The writer of one status file. It holds the lock until its process exits."""

    def __init__(self, folder: str, key: str) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)
        self._path = f"{folder}/{key}.json"
        self._lock = acquire_lock(f"{folder}/{key}.lock", wait=True)
        self._state: dict[str, Any] = {}
        self.publish(pid=os.getpid())

    def publish(self, **changes: Any) -> None:
        """Update these fields, and rewrite the file if any has changed."""
        state = self._state | changes
        if state != self._state:
            try:
                files.replace(self._path, json.dumps(state).encode(), durable=False, mode=0o600)
            except OSError:
                return  # A full disk must not stop the work that is being reported.
            self._state = state


def mark_unfinished(folder: str, key: str, *, is_on: bool) -> None:
    """Say whether this process has work that no client waits for, which must outlast a kill."""
    with suppress(OSError):
        if is_on:
            os.close(os.open(f"{folder}/{key}.unfinished", os.O_CREAT | os.O_NOFOLLOW, 0o600))
        else:
            os.unlink(f"{folder}/{key}.unfinished")


def take_unfinished(folder: str, key: str) -> bool:
    """Whether a process that has ended must be started again. Each mark is answered once."""
    with suppress(OSError):
        os.unlink(f"{folder}/{key}.unfinished")
        return True
    return False


def _open_regular(path: str, folder: int) -> AbstractContextManager[int]:
    """Open a regular file that belongs to the folder's owner.

    Root reads users' folders, so this must not follow a symlink, block on a pipe or accept a hard
    link to another user's file.
    """
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    info = os.fstat(fd)
    if not stat.S_ISREG(info.st_mode) or info.st_uid != os.fstat(folder).st_uid:
        os.close(fd)
        raise OSError(f"{path} is not the folder's own file")
    return files.closing_fd(fd)


def read(folder: str, key: str) -> dict[str, Any]:
    """Return what a process has published, or an empty dict if it is not running."""
    try:
        with files.closing_fd(os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)) as folder_fd:
            with _open_regular(f"{key}.lock", folder_fd) as fd:
                holder = fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _WHOLE_FILE)
            if struct.unpack_from("h", holder)[0] == fcntl.F_UNLCK:
                return {}
            with _open_regular(f"{key}.json", folder_fd) as fd:
                state = json.loads(os.read(fd, MIB))
    except (OSError, ValueError, RecursionError):
        return {}
    return state if isinstance(state, dict) else {}


def read_all(folder: str) -> dict[str, dict[str, Any]]:
    """Return the status of every running process in a folder, by key."""
    try:
        keys = [name.removesuffix(".lock") for name in os.listdir(folder) if name.endswith(".lock")]
    except OSError:
        return {}
    return {key: state for key in sorted(keys) if (state := read(folder, key))}
