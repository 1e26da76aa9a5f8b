"""Fill a new snapshot. For a large one, `helper_processes` also runs this as a program."""

import errno
import marshal
import os
import stat
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from cortexfs.copies import unshare
from cortexfs.host import files
from cortexfs.host.tree_copy import FOLDER, copy_file, copy_tree

Kind = Literal["objects", "packages", "other"]

# Vite renames folders in these, which an overlay refuses for what its lower layer has. So each copy
# gets those at the top of a shared folder for itself.
NOT_SHARED = (b".vite", b".vite-temp")
_NO_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOENT, errno.EOPNOTSUPP)


class SnapshotJob(NamedTuple):
    """What is to be put where."""

    top: str
    path: bytes
    kind: Kind
    listing: bytes
    earlier: str
    """The folder of the last snapshot of this path, or ""."""
    skipped: set[bytes]
    target: str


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


def fill(job: SnapshotJob, share: int, shares: int, pause: Callable[[], None]) -> None:
    """Put in one share of what lies two levels down. The first share also has the files above."""

    def is_skipped(inner: bytes) -> bool:
        if inner in own and os.path.isdir(prefix + inner):
            return not os.path.islink(prefix + inner)
        if shares > 1 and inner.count(b"/") == depth + 2 and zlib.crc32(inner) % shares != share:
            return True
        return prefix + inner in job.skipped

    def put(source: int, target: int, name: bytes, path: bytes) -> None:
        if path.count(b"/") > depth + 1:
            builder.put(source, target, name, path)

    prefix, depth = os.fsencode(job.top) + b"/", job.path.count(b"/")
    own = {job.path + b"/" + name for name in NOT_SHARED}
    builder = _Builder(job.listing, job.kind, job.earlier, pause)
    *above, name = os.fsdecode(job.path).split("/")
    os.makedirs(parent := os.path.join(job.target, *above), exist_ok=True)
    with (
        suppress(FileNotFoundError, NotADirectoryError, PermissionError),
        files.open_folder(None, job.top, *above) as source,
        files.closing_fd(os.open(parent, FOLDER)) as target,
    ):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=source).st_mode):
            if not share:
                builder.put(source, target, os.fsencode(name), job.path)
            return
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=target)
        with (
            files.closing_fd(os.open(name, FOLDER, dir_fd=source)) as inner,
            files.closing_fd(os.open(name, FOLDER, dir_fd=target)) as made,
        ):
            copy_tree(inner, made, job.path + b"/", put if share else builder.put, is_skipped)


def main() -> None:
    def end_with_parent() -> None:
        if os.getppid() != parent:
            sys.exit(1)

    parent, (job, share, shares) = marshal.loads(sys.stdin.buffer.read())
    try:
        fill(SnapshotJob(*job), share, shares, end_with_parent)
    except OSError:
        sys.exit(1)
    sys.stdout.buffer.write(marshal.dumps(None))
