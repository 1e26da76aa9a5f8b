"""The runs whose records are still open: which of them live, and what they have changed so far.

A run holds a lock while it lives, and another during a call, so other processes can tell a live
run from one that crashed.
"""

import fcntl
import os
import struct
import time
from collections.abc import Collection

from cortexfs.checkpoints.call_kinds import CallKind
from cortexfs.checkpoints.database import CheckpointDatabase, Interval, RunSpan
from cortexfs.checkpoints.differences import between
from cortexfs.checkpoints.scan import scan


class RunLocks:
    """One process's view of the locks of a workspace's runs. The kernel drops a dead one's."""

    def __init__(self, db: CheckpointDatabase) -> None:
        self._fd = os.open(f"{db.path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        os.utime(self._fd)  # Files that look unused are removed.

    def _request(self, command: int, kind: int, number: int, in_call: bool) -> int:
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, 2 * number + in_call, 1, 0)
        return int(struct.unpack_from("h", fcntl.fcntl(self._fd, command, request))[0])

    def set(self, number: int, *, in_call: bool = False, held: bool = True) -> None:
        self._request(fcntl.F_OFD_SETLK, fcntl.F_WRLCK if held else fcntl.F_UNLCK, number, in_call)

    def is_held(self, number: int, *, in_call: bool = False) -> bool:
        """Whether another holder has the lock of that run, or of its call."""
        return self._request(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, number, in_call) != fcntl.F_UNLCK

    def close(self) -> None:
        os.close(self._fd)


def pending(db: CheckpointDatabase, span: RunSpan, kind: CallKind, now: bytes) -> Interval:
    """Return what has changed since an open run last looked. `now` must have that run's rules."""
    tree, moment = db.progress(span)
    return Interval(span.number, kind, moment, time.time(), list(between(db, tree, now)))


def close_crashed(
    db: CheckpointDatabase, locks: RunLocks, skipped: Collection[str], own: int = 0
) -> list[RunSpan]:
    """Close the records of runs that have died, and return the other runs that are alive."""
    alive = []
    for span in db.spans():
        if span.after is None and not span.undoes and span.number != own:
            if locks.is_held(span.number):
                alive.append(span)
            else:
                now = scan(db, span.rules, skipped)[0]
                db.add_interval(pending(db, span, "crash", now))
                db.finish(span.number, span.before)
    return alive
