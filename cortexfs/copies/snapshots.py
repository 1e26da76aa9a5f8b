"""Snapshots of large ignored folders and of git's objects, which the copies of a workspace share.

A snapshot is named after a listing of its source, so a further copy finds it with one `find`. Its
content never changes. It is made from hard links wherever that is safe:

- to the file of an earlier snapshot, if the source has not changed since;
- to the user's file, if that is read-only or one of git's objects;
- to the user's file in a folder of installed packages, for a moment. Package managers replace files
  and do not write them in place, but a user may. So `unshare` then swaps each link for a copy.

No sandbox ever has a snapshot writable.
"""

import fcntl
import hashlib
import os
import re
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import fnv1a
from cortexfs.copies import snapshot_filling, unshare
from cortexfs.copies.helper_processes import HelperProcesses, core_count
from cortexfs.copies.snapshot_filling import NOT_SHARED, Kind, SnapshotJob
from cortexfs.copies.store import SharedFolder, WorkspaceCopy, copies_in, renamed_git_folders
from cortexfs.host import files, linux
from cortexfs.host.executables import SYSTEM_PATH
from cortexfs.host.tree_copy import FOLDER
from cortexfs.host.trees import remove_tree

_MIN_SPLIT_ENTRIES = 10_000
_MAX_TRIES = 10


def _list(top: str, path: bytes, kind: Kind) -> bytes:
    """Return a path and a description for each entry, as `unshare.read_listing` takes them."""
    command: list[str | bytes] = ["find", b"./" + path]
    if kind == "objects":
        for name in (b"tmp_*", b"incoming-*"):
            command += ["-name", name, "-prune", "-o"]
        command += ["-printf", r"%p\0\0"]  # An object's name says what it holds.
    else:
        literal = re.sub(rb"[\\*?\[]", rb"\\\g<0>", path)
        for name in NOT_SHARED:
            command += ["-path", b"./%s/%s" % (literal, name), "-type", "d", "-prune", "-o"]
        command += ["-type", "d", "-printf", r"%p\0\0", "-o"]
        command += ["-printf", r"%p\0%i %m %U:%G %s %T@\0"]
    # It fails for what vanishes or is closed to us, which the snapshot lacks as well.
    # A pipe would hold it up whenever another thread keeps this one from reading.
    with open(linux.memfd_create("listing"), "w+b") as listing:
        variables = {"PATH": SYSTEM_PATH}
        subprocess.run(command, cwd=top, env=variables, stdout=listing, stderr=subprocess.DEVNULL)
        listing.seek(0)
        return listing.read()


class Snapshots:
    """Finds or makes the snapshots for one copy. It is valid only inside `taking`."""

    def __init__(
        self, copy: WorkspaceCopy, skipped: Collection[str], pause: Callable[[], None]
    ) -> None:
        self._folder, self._pause = copy.snapshots, pause
        self._skipped = set(map(os.fsencode, (*skipped, *renamed_git_folders(copy.workspace))))

    def _fill(self, job: SnapshotJob) -> None:
        """Fill a snapshot, with the help of other processes if it is large."""
        count = core_count() if job.listing.count(b"\0") > 2 * _MIN_SPLIT_ENTRIES else 1
        with HelperProcesses() as helpers:
            for share in range(1, count):
                helpers.start(snapshot_filling.__name__, (tuple(job), share, count))
            snapshot_filling.fill(job, 0, count, self._pause)
            if helpers.wait(lambda: None) is not None:
                return
        remove_tree(job.target)  # Done here, a failure comes with its reason.
        snapshot_filling.fill(job, 0, 1, self._pause)

    def _make(
        self, family: str, name: str, top: str, path: bytes, listing: bytes, kind: Kind
    ) -> bool:
        """Make a snapshot. Returns False if `git gc` has moved objects meanwhile."""
        made = [entry for entry in os.scandir(family) if entry.name != "partial"]
        earlier = max(made, key=lambda entry: entry.stat().st_mtime).path if made else ""
        remove_tree(partial := f"{family}/partial")
        try:
            job = SnapshotJob(top, path, kind, listing, earlier, self._skipped, f"{partial}/files")
            self._fill(job)
            if kind == "objects":
                now = unshare.read_listing(_list(top, path, kind))
                if not unshare.read_listing(listing).keys() <= now.keys():
                    return False
            with open(f"{partial}/listing", "wb") as file:
                file.write(listing)
            if kind == "packages":
                os.mknod(f"{partial}/{unshare.LINKED}")
            os.rename(partial, f"{family}/{name}")
        finally:
            remove_tree(partial)
        return True

    def covers(self, newer: list[SharedFolder], older: list[SharedFolder]) -> bool:
        """Whether these snapshots of git's objects have every object of those."""

        def names(snapshots: list[SharedFolder]) -> set[bytes]:
            found: set[bytes] = set()
            for shared in snapshots:
                with open(f"{self._folder}/{shared.snapshot}/listing", "rb") as file:
                    found.update(unshare.read_listing(file.read()))
            return found

        return names(newer) >= names(older)

    def take(self, top: str, path: bytes, kind: Kind) -> SharedFolder:
        """Return a snapshot of what is at a relative path of `top` now. Threads may call this."""
        key = fnv1a(f"{top}/{os.fsdecode(path)}")
        family = f"{self._folder}/{key}"
        for _ in range(_MAX_TRIES):
            listing = _list(top, path, kind)
            name = hashlib.sha256(listing).hexdigest()[:24]
            with files.locked(family):
                is_there = os.path.isdir(f"{family}/{name}")
                if is_there or self._make(family, name, top, path, listing, kind):
                    return SharedFolder(path, f"{key}/{name}")
        raise CtxError("EBUSY", "git keeps repacking the repository", "try again when it is done")


@contextmanager
def _locked(copy: WorkspaceCopy, how: int) -> Iterator[None]:
    """Lock the folder above the snapshots of all workspaces, since their own may be removed."""
    os.makedirs(above := os.path.dirname(copy.snapshots), 0o700, exist_ok=True)
    with files.closing_fd(os.open(above, FOLDER)) as fd:
        fcntl.flock(fd, how)
        yield


@contextmanager
def taking(
    copy: WorkspaceCopy, skipped: Collection[str] = (), pause: Callable[[], None] = lambda: None
) -> Iterator[Snapshots]:
    """Keep every snapshot from being removed. Save the copy with those that it takes, in here."""
    with _locked(copy, fcntl.LOCK_SH):
        os.makedirs(copy.snapshots, 0o700, exist_ok=True)
        yield Snapshots(copy, skipped, pause)


def remove_unused(copy: WorkspaceCopy) -> None:
    """Remove what no copy of this one's workspace uses any longer."""
    if not os.path.isdir(copy.snapshots):
        return
    with _locked(copy, fcntl.LOCK_EX):
        others = copies_in(os.path.dirname(copy.folder))
        users = [other for other in others if other.workspace == copy.workspace and other.has_start]
        if not users:
            files.remove_if_exists(f"{copy.snapshots}/base.db")
        used = {
            shared.snapshot
            for user in users
            for group in (user.shared, *user.object_stores)
            for shared in group
        }
        for family in files.entries(copy.snapshots):
            for snapshot in files.entries(family.path):
                if f"{family.name}/{snapshot.name}" not in used:
                    # Half of a snapshot must never be found under its name.
                    if snapshot.name != "partial":
                        remove_tree(f"{family.path}/partial")
                        os.rename(snapshot.path, f"{family.path}/partial")
                    remove_tree(f"{family.path}/partial")
        if not users:
            remove_tree(copy.snapshots)
