"""Detect whether another program is still working on a file or a folder."""

import fcntl
import os
import signal
import stat
import time
from collections.abc import Container, Iterator
from contextlib import suppress

from cortexfs.abi.paths import within

_SEARCH_SECONDS = 0.5


def _processes() -> Iterator[tuple[str, bytes, bool]]:
    """Yield each other process's folder in /proc, its name, and whether it is running."""
    for pid in os.listdir("/proc"):
        if pid.isdigit() and int(pid) != os.getpid():
            try:
                with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                    left, _, right = file.read(512).rpartition(b") ")
            except OSError:
                continue
            yield f"/proc/{pid}", left.partition(b"(")[2], right[:1] in (b"R", b"D")


def _descriptors(process: str) -> Iterator[tuple[str, str]]:
    with suppress(OSError):
        for number in os.listdir(f"{process}/fd"):
            with suppress(OSError):
                yield f"{process}/fd/{number}", os.readlink(f"{process}/fd/{number}")


def _mode(path: str, *, follow: bool) -> int:
    try:
        return os.stat(path, follow_symlinks=follow).st_mode
    except OSError:
        return 0


def is_being_written(path: str) -> bool:
    """Whether a process has the file open for writing. If so, a read lease is refused."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A writer that opens the file during the lease sends us a signal, and the default, SIGIO,
        # would kill us.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:  # The file is another user's, or its file system has no leases.
        return any(
            target == path and _mode(link, follow=False) & stat.S_IWUSR
            for process, _, _ in _processes()
            for link, target in _descriptors(process)
        )
    finally:
        os.close(fd)
    return False


def is_being_walked(root: str) -> bool:
    """Whether a running program has a folder of the tree open, as `rm -r` has until it ends."""
    return any(
        within(target, root) and stat.S_ISDIR(_mode(link, follow=True))
        for process, _, running in _processes()
        if running
        for link, target in _descriptors(process)
    )


def git_runs_in(top: str) -> bool:
    for process, name, _ in _processes():
        with suppress(OSError):
            if name == b"git" and within(os.readlink(f"{process}/cwd"), top):
                return True
    return False


def age(path: str) -> float:
    """Return the seconds since `path` last changed in any way, or infinity if it is missing."""
    try:
        return abs(time.time() - os.lstat(path).st_ctime)
    except OSError:
        return float("inf")


def has_no_files(folder: str) -> bool:
    """Whether the folder has no files directly in it."""
    return not next(os.walk(folder), ("", [], []))[2]


def changed_recently(root: str, seconds: float, skipped: Container[str]) -> bool:
    """Whether a folder of the tree, other than those in `skipped`, changed within `seconds`.

    The search gives up after a short time, since the tree may be huge.
    """
    deadline = time.monotonic() + _SEARCH_SECONDS
    for folder, subfolders, _ in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        if folder not in skipped and age(folder) < seconds:
            return True
        if time.monotonic() > deadline:
            break
    return False


def has_fresh_sibling(path: str, seconds: float) -> bool:
    """Whether a NAME~, .NAME.tmp or the like has just appeared, as in the middle of a save."""
    folder, name = os.path.split(path)
    try:
        others = [other for other in os.listdir(folder) if name in other and other != name]
    except OSError:
        return False
    return any(age(f"{folder}/{other}") < seconds for other in others)
