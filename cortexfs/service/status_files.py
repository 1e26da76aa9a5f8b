"""Live state, published and never asked for.

A process writes a small JSON file and holds a lock beside it for life. No lock means asleep,
so a crash leaves nothing stale, and a reader never waits on the process.
"""

import fcntl
import json
import os
import stat
import struct
from typing import Any

from cortexfs.abi.limits import MIB
from cortexfs.host import files

_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def hold(path: str, *, wait: bool) -> int:
    """Lock `path` until the descriptor closes. Raises BlockingIOError if another has it."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, _WHOLE_FILE)
    except OSError:
        os.close(fd)
        raise
    return fd


class StatusFile:
    def __init__(self, folder: str, key: str) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)
        self._path = f"{folder}/{key}.json"
        self._lock = hold(f"{folder}/{key}.lock", wait=True)
        self._state: dict[str, Any] = {}
        self.publish(pid=os.getpid())

    def publish(self, **changes: Any) -> None:
        state = self._state | changes
        if state != self._state:
            try:
                files.replace(self._path, json.dumps(state).encode(), durable=False, mode=0o600)
            except OSError:
                return  # A full disk must not stop the work that this only reports.
            self._state = state


def _open_regular(path: str, folder: int) -> int:
    """Root reads users' folders here, so follow no link, wait on no pipe, take no hard link."""
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    found = os.fstat(fd)
    if not stat.S_ISREG(found.st_mode) or found.st_uid != os.fstat(folder).st_uid:
        os.close(fd)
        raise OSError(f"{path} is not the folder's own file")
    return fd


def read(folder: str, key: str) -> dict[str, Any]:
    """What the process published; empty while there is no such process."""
    opened = []
    try:
        opened.append(os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
        opened.append(_open_regular(f"{key}.lock", opened[0]))
        holder = fcntl.fcntl(opened[1], fcntl.F_OFD_GETLK, _WHOLE_FILE)
        if struct.unpack_from("h", holder)[0] == fcntl.F_UNLCK:
            return {}
        opened.append(_open_regular(f"{key}.json", opened[0]))
        state = json.loads(os.read(opened[2], MIB))
    except (OSError, ValueError, RecursionError):
        return {}
    finally:
        for fd in opened:
            os.close(fd)
    return state if isinstance(state, dict) else {}


def read_all(folder: str) -> dict[str, dict[str, Any]]:
    try:
        keys = [name.removesuffix(".lock") for name in os.listdir(folder) if name.endswith(".lock")]
    except OSError:
        return {}
    return {key: state for key in sorted(keys) if (state := read(folder, key))}
