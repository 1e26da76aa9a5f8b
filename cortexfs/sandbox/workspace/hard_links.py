"""Separating a project's installed packages from the user's caches, before an agent may write them.

uv, pnpm, Bun and conda install a file by making a hard link to their cache. A write to it in the
project would then change the cache, and every other project that has the package. No mount can
prevent that and still let the agent add and remove packages. So each such file is replaced by a
copy of itself, once.

A folder whose files cannot be replaced is read-only inside. Packages that the user installs during
a call are copied before the next one. A `node_modules` or `site-packages` that is a symlink is not
searched.
"""

import errno
import os
import shutil
import stat
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from cortexfs.abi.names import fnv1a
from cortexfs.host import files
from cortexfs.service.instance import Instance

_QUIET_FILES = 500
_REPORT_SECONDS = 3

_Inode = tuple[int, int]


def installation(packages: str, workspace: str) -> str:
    """Return the environment that a site-packages folder is in, for its `bin` is linked too."""
    top = os.path.normpath(f"{packages}/../../..")
    is_one = any(os.path.lexists(f"{top}/{sign}") for sign in ("pyvenv.cfg", "conda-meta"))
    is_own = packages.endswith("/site-packages") and top.startswith(f"{workspace}/")
    return top if is_one and is_own else packages


def _stamp(packages: str) -> bytes:
    """Return what changes with every installation: each touches an entry of the top folder."""
    times = [os.lstat(packages).st_ctime_ns]
    for entry in os.scandir(packages):
        with suppress(FileNotFoundError):
            times.append(entry.stat(follow_symlinks=False).st_ctime_ns)
    return str(max(times)).encode()


def _check_listable(folder: str, name: str, fd: int) -> None:
    """Raise for a folder that the walk would skip, although an agent could reach its files."""
    if not os.access(name, os.R_OK, dir_fd=fd, follow_symlinks=False):
        with suppress(FileNotFoundError):
            if os.lstat(name, dir_fd=fd).st_uid == os.getuid() or os.access(
                name, os.X_OK, dir_fd=fd
            ):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), f"{folder}/{name}")


def _shared_files(top: str) -> list[str]:
    """Return the files below `top` that we can change, and that have a name outside it too."""
    names: dict[_Inode, list[str]] = defaultdict(list)
    links: dict[_Inode, int] = {}
    for folder, subfolders, entries, fd in os.fwalk(top):
        for name in subfolders:
            _check_listable(folder, name, fd)
        for name in entries:
            with suppress(FileNotFoundError):
                info = os.lstat(name, dir_fd=fd)
                if info.st_nlink == 1 or not stat.S_ISREG(info.st_mode):
                    continue
                if info.st_uid == os.getuid() or os.access(name, os.W_OK, dir_fd=fd):
                    names[info.st_dev, info.st_ino].append(f"{folder}/{name}")
                    links[info.st_dev, info.st_ino] = info.st_nlink
    return [path for inode, paths in names.items() if len(paths) < links[inode] for path in paths]


def _replace_by_copy(path: str) -> None:
    """Another agent may be writing in this tree, so no link is followed."""
    *folders, name = path[1:].split("/")
    with (
        files.open_folder(None, *folders) as folder,
        files.closing_fd(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)) as old,
    ):
        if not stat.S_ISREG((info := os.fstat(old)).st_mode):
            return
        with (
            files.staged(name, b"", durable=False, mode=0o600, dir_fd=folder) as temporary,
            files.closing_fd(os.open(temporary, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)) as new,
        ):
            # Python's bytecode stays valid only if the time of its source is kept.
            shutil.copy2(f"/proc/self/fd/{old}", f"/proc/self/fd/{new}")
            with suppress(PermissionError):
                os.chown(f"/proc/self/fd/{new}", info.st_uid, info.st_gid)
            os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)


def _copy_all(top: str, shared: list[str], report: Callable[[str], None]) -> None:
    due = 0.0
    for done, path in enumerate(shared):
        if len(shared) > _QUIET_FILES and time.monotonic() > due:
            due = time.monotonic() + _REPORT_SECONDS
            report(
                f"copying the files that {top} shares with your package cache, so that the agent"
                f" cannot change the cache: {done} of {len(shared)}"
            )
        with suppress(FileNotFoundError):
            _replace_by_copy(path)


def separate(instance: Instance, packages: str, top: str, report: Callable[[str], None]) -> None:
    """Give each shared file below `top` its own copy, unless `packages` is as it was last time.

    This blocks. `report` gets the progress, and may raise to stop.
    """
    record = os.path.realpath(f"{instance.private()}/separated/{fnv1a(packages)}")
    with suppress(FileNotFoundError):
        if (stamp := _stamp(packages)) == files.read(record):
            return
        if shared := _shared_files(top):
            # This changes the stamp. The next look, which finds nothing, is the one to record.
            _copy_all(top, shared, report)
        else:
            os.makedirs(os.path.dirname(record), 0o700, exist_ok=True)
            files.replace(record, stamp, durable=False)
