"""The process that swaps a snapshot's hard links to the user's packages for copies.

A link is made four times as fast as a copy, but shows a later write in place. So a snapshot of
packages starts as links, and this runs beside the first run. If it is cut off, the next sandbox
starts it again.

Usage: python -m cortexfs.copies.unshare SNAPSHOT...
"""

import fcntl
import itertools
import os
import sys
from contextlib import suppress

from cortexfs.host import files
from cortexfs.host.tree_copy import FOLDER, copy_file

# A snapshot has a file of this name for as long as it may hold such links.
LINKED = "linked"
_STAGED = b"staged"


def read_listing(listing: bytes) -> dict[bytes, bytes]:
    """Return each path's description. A file's starts with the number of the user's inode."""
    fields = listing.split(b"\0")
    return {path[2:]: text for path, text in zip(fields[::2], fields[1::2], strict=False)}


def _unshare_folder(snapshot: int, folder: int, inodes: dict[bytes, int]) -> None:
    for name, inode in inodes.items():
        with suppress(FileNotFoundError):
            info = os.lstat(name, dir_fd=folder)
            is_users = info.st_ino == inode and info.st_mode & 0o222
            # It is staged outside the files, which an overlay may be showing.
            if is_users and copy_file(folder, snapshot, name, _STAGED):
                os.rename(_STAGED, name, src_dir_fd=snapshot, dst_dir_fd=folder)


def unshare(snapshot: str) -> None:
    with open(f"{snapshot}/{LINKED}", "rb") as marker, open(f"{snapshot}/listing", "rb") as listing:
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        files.remove_if_exists(f"{snapshot}/{_STAGED.decode()}")
        listed = sorted(
            (*os.path.split(path), int(text.partition(b" ")[0]))
            for path, text in read_listing(listing.read()).items()
            if text
        )
        with files.closing_fd(os.open(snapshot, FOLDER)) as top:
            for folder, rows in itertools.groupby(listed, key=lambda row: row[0]):
                names = os.fsdecode(folder).split("/")
                with (
                    suppress(FileNotFoundError, NotADirectoryError),
                    files.open_folder(top, "files", *filter(None, names)) as fd,
                ):
                    _unshare_folder(top, fd, {name: inode for _, name, inode in rows})
        os.unlink(f"{snapshot}/{LINKED}")


def main() -> None:
    os.nice(10)
    for snapshot in sys.argv[1:]:
        # Another process is at it, the snapshot has been removed, or the disk is full.
        with suppress(OSError):
            unshare(snapshot)
