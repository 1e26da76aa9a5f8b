"""What /proc tells of processes and their sockets, and ending a tree of them."""

import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple


class Process(NamedTuple):
    """A process, as /proc describes it."""

    pid: int
    parent: int
    is_zombie: bool
    threads: int
    started: int
    """When it started, on the clock of `ticks`."""


def ticks() -> int:
    """Return the time since boot, in the unit of /proc."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))


def process_tree(pid: int, spare: Iterable[int] = ()) -> list[Process]:
    """Return the processes below `pid`, except those in `spare` and their descendants."""
    children: dict[int, list[Process]] = {}
    spared = set(spare)
    for entry in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if entry in spared:
            continue
        with suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as file:
            stat = file.read().rpartition(b")")[2].split()
            process = Process(entry, int(stat[1]), stat[0] == b"Z", int(stat[17]), int(stat[19]))
            children.setdefault(process.parent, []).append(process)
    found = children.pop(pid, [])
    for known in found:
        found += children.pop(known.pid, ())
    return found


def descendants(pid: int, spare: Iterable[int] = ()) -> list[int]:
    """Return the ids of the live processes in `process_tree`."""
    return [process.pid for process in process_tree(pid, spare) if not process.is_zombie]


def idle_descendants(pid: int) -> list[int]:
    """Like `descendants`, but without reading every process of the machine.

    It may miss a process whose sibling is exiting, so it suits only a tree that stands still.
    """
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return descendants(pid)
    found = [pid]
    for parent in found:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                with open(f"/proc/{parent}/task/{thread}/children", "rb") as file:
                    found += map(int, file.read().split())
    return found[1:]


def kill_descendants(pid: int, spare: Iterable[int] = ()) -> None:
    """Kill the descendants of `pid` until none is left, since they may fork meanwhile."""
    spared = set(spare)
    while victims := descendants(pid, spared):
        spared.update(victim for victim in victims if not send_signal(victim))
        os.sched_yield()


def send_signal(pid: int, signum: signal.Signals = signal.SIGKILL) -> bool:
    """Signal a process, and return whether that was possible."""
    try:
        os.kill(pid, signum)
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


def _tcp_sockets() -> Iterator[list[str]]:
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            yield from (line.split() for line in file)


def listening_ports() -> set[int]:
    """Return the TCP ports on which something listens, in this network namespace."""
    return {int(row[1].rpartition(":")[2], 16) for row in _tcp_sockets() if row[3] == "0A"}


def tcp_owner(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """Return the uid of the client of an open IPv4 connection within this machine."""

    def written(host: str, port: int) -> str:
        address = bytes(map(int, host.split(".")))
        return f"{int.from_bytes(address, sys.byteorder):08X}:{port:04X}"

    own, other = written(*client), written(*server)
    for row in _tcp_sockets():
        # A socket that its owner has closed has no inode, and is listed as root's.
        if row[1].endswith(own) and row[2].endswith(other) and row[9] != "0":
            return int(row[7])
    return None
