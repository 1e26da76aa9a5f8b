"""The Linux system calls that the standard library lacks, and queries about process trees."""

import ctypes
import os
import signal
from collections.abc import Iterable
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)

_SET_PDEATHSIG, _SET_DUMPABLE, _SET_CHILD_SUBREAPER = 1, 4, 36


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def _prctl(option: int, value: int) -> None:
    _checked(_libc.prctl(option, *(ctypes.c_ulong(word) for word in (value, 0, 0, 0))))


def die_with_parent(signum: signal.Signals = signal.SIGKILL) -> None:
    """Ask for a signal when the parent ends. The kernel tracks the thread that forked us."""
    _prctl(_SET_PDEATHSIG, signum)


def keep_memory_private() -> None:
    """Deny this uid's other processes our memory and descriptors, and disable core dumps."""
    _prctl(_SET_DUMPABLE, 0)


def adopt_orphans() -> None:
    """Keep every descendant below this process, even one that calls setsid or forks twice."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def rename(old_folder: int, old: str, new_folder: int, new: str, flags: int) -> None:
    """Call renameat2, which takes flags such as RENAME_EXCHANGE."""
    _checked(_libc.renameat2(old_folder, os.fsencode(old), new_folder, os.fsencode(new), flags))


def descendants(pid: int, spare: Iterable[int] = ()) -> list[int]:
    """Return the live processes below `pid`, except those in `spare` and their descendants."""
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{entry}/stat", "rb") as file:
            state, parent = file.read().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(entry))
    spared = set(spare)
    found = [pid]
    for known in found:
        found += [child for child in children.get(known, ()) if child not in spared]
    return found[1:]


def kill_descendants(pid: int, spare: Iterable[int] = ()) -> None:
    """Kill the descendants of `pid` until none is left, since they may fork meanwhile."""
    spared = set(spare)
    while victims := descendants(pid, spared):
        spared.update(victim for victim in victims if not _kill(victim))
        os.sched_yield()


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return False
    return True


def resident_bytes(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/statm", "rb") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


def tree_bytes(pid: int) -> int:
    """Return the resident memory of a process and all its descendants."""
    return sum(map(resident_bytes, (pid, *descendants(pid))))
