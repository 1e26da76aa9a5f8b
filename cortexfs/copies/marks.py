"""What a copy's folder says about it, to a reader that must not load its database.

Each function takes the copy's folder, and costs a system call or two.
"""

import fcntl
import os
import time
from contextlib import suppress

COMPANIONS = "companions"
USE_LOCK = "use.lock"
# Empty files, which can be made on a full disk. The user has been given the folder of the copy's
# files; a process in its sandbox may write between steps; the user has dropped it.
HANDED_OUT, UNWATCHED, DROPPED = "handed-out", "unwatched", "dropped"
KEPT_SECONDS = 7 * 86400


def note_change(folder: str) -> None:
    """Outdate the copy's summary. The time is given, as the kernel's own moves only in ticks."""
    with suppress(OSError):
        os.utime(f"{folder}/copy.json", ns=(now := time.time_ns(), now))


def last_change(folder: str) -> tuple[int, int]:
    info = os.stat(f"{folder}/copy.json")
    return info.st_ino, info.st_mtime_ns


def add(folder: str, mark: str) -> None:
    os.close(os.open(f"{folder}/{mark}", os.O_WRONLY | os.O_CREAT, 0o600))
    note_change(folder)


def clear(folder: str, mark: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}/{mark}")
        note_change(folder)


def has(folder: str, mark: str) -> bool:
    return os.access(f"{folder}/{mark}", os.F_OK)


def is_expired(folder: str) -> bool:
    """Whether the copy was dropped so long ago that its files are to go."""
    with suppress(FileNotFoundError):
        return os.stat(f"{folder}/{DROPPED}").st_mtime < time.time() - KEPT_SECONDS
    return False


def is_in_use(folder: str) -> bool:
    """Whether a sandbox shows the copy."""
    try:
        with open(f"{folder}/{USE_LOCK}", "rb", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def companions(folder: str) -> list[str]:
    """Return the endings that make a copy's folder into those of its companions."""
    with suppress(FileNotFoundError), open(f"{folder}/{COMPANIONS}") as file:
        return list(dict.fromkeys(file.read().split()))
    return []


def add_companion(folder: str, ending: str) -> None:
    with open(f"{folder}/{COMPANIONS}", "a") as file:
        file.write(f"{ending}\n")
