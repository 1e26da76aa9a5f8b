"""Snapshots of large ignored folders and of git's objects, which the copies of a workspace share.

A snapshot is named after a listing of its source, so a further copy finds it with one `find`. Its
content never changes. It is made from hard links wherever that is safe:

- to the file of an earlier snapshot, if the source has not changed since;
- to the user's file, if that is read-only or one of git's objects;
- to the user's file in a folder of installed packages, for a moment. Package managers replace files
  and do not write them in place, but a user may. So `unshare` then swaps each link for a copy.

No sandbox ever has a snapshot writable.
"""

import errno
import fcntl
import hashlib
import os
import re
import stat
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import fnv1a
from cortexfs.copies import unshare
from cortexfs.copies.store import SharedFolder, WorkspaceCopy, copies_in, renamed_git_folders
from cortexfs.host import files
from cortexfs.host.executables import SYSTEM_PATH
from cortexfs.host.tree_copy import FOLDER, copy_file, copy_tree
from cortexfs.host.trees import remove_tree

Kind = Literal["objects", "packages", "other"]

# Vite renames folders in these, which an overlay refuses for what its lower layer has. So each copy
# gets those at the top of a shared folder for itself.
NOT_SHARED = (b".vite", b".vite-temp")
_MAX_TRIES = 10
_NO_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOENT, errno.EOPNOTSUPP)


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
    return subprocess.run(command, cwd=top, env={"PATH": SYSTEM_PATH}, capture_output=True).stdout


def _is_as_listed(folder: int, name: bytes, description: bytes) -> bool:
    """A link to a file that was saved after the listing would stay: `unshare` goes by the inode."""
    info = os.lstat(name, dir_fd=folder)
    return description.startswith(b"%d %o " % (info.st_ino, stat.S_IMODE(info.st_mode)))


class _Builder:
    """Fills one new snapshot."""

    def __init__(self, listing: bytes, kind: Kind, earlier: str, pause: Callable[[], None]) -> None:
        self._kind, self._pause = kind, pause
        self._listed = unshare.read_listing(listing)
        self._earlier = os.fsencode(f"{earlier}/files/")
        self._earlier_listed: dict[bytes, bytes] = {}
        if earlier:
            with open(f"{earlier}/listing", "rb") as file:
                self._earlier_listed = unshare.read_listing(file.read())
        self._owner = b"%d:%d" % (os.getuid(), os.getgid())

    def _may_link(self, description: bytes) -> bool:
        if self._kind == "objects":
            return True
        _, mode, owner, _ = description.split(b" ", 3)
        # An overlay in a user namespace cannot copy up a file of another owner or group.
        return owner == self._owner and (self._kind == "packages" or not int(mode, 8) & 0o222)

    def put(self, source: int, target: int, name: bytes, path: bytes) -> None:
        self._pause()
        description = self._listed.get(path)
        try:
            if description is not None and description == self._earlier_listed.get(path):
                os.link(self._earlier + path, name, dst_dir_fd=target, follow_symlinks=False)
                return
            if (description or self._kind == "objects") and self._may_link(description or b""):
                os.link(name, name, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)
                if not description or _is_as_listed(target, name, description):
                    return
                os.unlink(name, dir_fd=target)
        except OSError as error:
            if error.errno not in _NO_LINK:
                raise
        copy_file(source, target, name)


class Snapshots:
    """Finds or makes the snapshots for one copy. It is valid only inside `taking`."""

    def __init__(
        self, copy: WorkspaceCopy, skipped: Collection[str], pause: Callable[[], None]
    ) -> None:
        self._folder, self._pause = copy.snapshots, pause
        self._skipped = set(map(os.fsencode, (*skipped, *renamed_git_folders(copy.workspace))))

    def _fill(self, partial: str, top: str, path: bytes, builder: _Builder, kind: Kind) -> None:
        def is_skipped(inner: bytes) -> bool:
            if inner in own and os.path.isdir(prefix + inner):
                return not os.path.islink(prefix + inner)
            return prefix + inner in self._skipped

        prefix = os.fsencode(top) + b"/"
        own = {path + b"/" + name for name in NOT_SHARED}
        *above, name = os.fsdecode(path).split("/")
        os.makedirs(parent := os.path.join(partial, "files", *above))
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            files.open_folder(None, top, *above) as source,
            files.closing_fd(os.open(parent, FOLDER)) as target,
        ):
            if not stat.S_ISDIR(os.lstat(name, dir_fd=source).st_mode):
                builder.put(source, target, os.fsencode(name), path)
                return
            os.mkdir(name, dir_fd=target)
            with (
                files.closing_fd(os.open(name, FOLDER, dir_fd=source)) as inner,
                files.closing_fd(os.open(name, FOLDER, dir_fd=target)) as made,
            ):
                copy_tree(inner, made, path + b"/", builder.put, is_skipped)

    def _make(
        self, family: str, name: str, top: str, path: bytes, listing: bytes, kind: Kind
    ) -> bool:
        """Make a snapshot. Returns False if `git gc` has moved objects meanwhile."""
        made = [entry for entry in os.scandir(family) if entry.name != "partial"]
        earlier = max(made, key=lambda entry: entry.stat().st_mtime).path if made else ""
        remove_tree(partial := f"{family}/partial")
        try:
            self._fill(partial, top, path, _Builder(listing, kind, earlier, self._pause), kind)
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
