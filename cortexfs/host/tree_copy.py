"""Copy files and trees from a place where an agent may be writing.

Every step uses a descriptor and follows no link. A copy keeps the mode and the time of its source,
since build tools and git compare those. It keeps no owner and no set-id bit.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Callable, Generator
from contextlib import suppress

from cortexfs.host.files import closing_fd, open_folder

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
MAX_DEPTH = 200
# An overlay marks a folder with this if it hides the one of the lower layer.
OPAQUE = "user.overlay.opaque"
# What a file gives that has just been removed or replaced, or that we may not read.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EACCES)

_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_FICLONE = 0x40049409
_SMALL_BYTES = 1 << 20
_SPARE_BYTES = 64 << 20

# Takes the two folders, the file's name and its path from the top, and makes the target's file.
FileCopier = Callable[[int, int, bytes, bytes], object]
Walk = Generator[tuple[bytes, os.stat_result], None, None]


def _send(source: int, target: int, start: int, end: int) -> None:
    while start < end and (sent := os.sendfile(target, source, start, end - start)):
        start += sent


def _copy_large(source: int, target: int, info: os.stat_result) -> None:
    """Share the blocks if the file system can, and otherwise copy all but the holes."""
    with suppress(OSError):
        fcntl.ioctl(target, _FICLONE, source)
        return
    disk = os.fstatvfs(target)
    needed = info.st_blocks * 512
    if needed > _SPARE_BYTES and needed + _SPARE_BYTES > disk.f_bavail * disk.f_frsize:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    end = 0
    while end < info.st_size:
        try:
            start = os.lseek(source, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:  # Only a hole is left.
                raise
            break
        end = min(os.lseek(source, start, os.SEEK_HOLE), info.st_size)
        os.lseek(target, start, os.SEEK_SET)
        _send(source, target, start, end)
    os.ftruncate(target, info.st_size)


def copy_content(source: int, target: int, info: os.stat_result) -> None:
    """Fill an empty file from an open one, whose status is `info`."""
    if info.st_size > _SMALL_BYTES:
        _copy_large(source, target, info)
    else:
        _send(source, target, 0, info.st_size)
    os.fchmod(target, info.st_mode & 0o777)
    os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))


def _copy_link(source: int, target: int, name: bytes, new_name: bytes) -> os.stat_result:
    info = os.lstat(name, dir_fd=source)
    os.symlink(os.readlink(name, dir_fd=source), new_name, dir_fd=target)
    times = info.st_atime_ns, info.st_mtime_ns
    os.utime(new_name, ns=times, dir_fd=target, follow_symlinks=False)
    return info


def copy_file(
    source: int, target: int, name: bytes, new_name: bytes = b""
) -> os.stat_result | None:
    """Copy a file or link between two folders. The new name must be free.

    Returns the source's status after the copy, or None if it is gone, unreadable or special.
    """
    try:
        reader = os.open(name, _READ, dir_fd=source)
    except OSError as error:
        if error.errno == errno.ELOOP:
            with suppress(FileNotFoundError):
                return _copy_link(source, target, name, new_name or name)
        if error.errno in GONE:
            return None
        raise
    # This runs for every file of a workspace, and `closing_fd` would add a tenth to its time.
    try:
        info = os.fstat(reader)
        if not stat.S_ISREG(info.st_mode):
            return None
        writer = os.open(new_name or name, _CREATE, 0o600, dir_fd=target)
        try:
            copy_content(reader, writer, info)
        finally:
            os.close(writer)
        return os.fstat(reader)
    finally:
        os.close(reader)


def plain_copy(source: int, target: int, name: bytes, path: bytes) -> None:
    copy_file(source, target, name)


def open_if_there(parent: int, name: bytes) -> int | None:
    """Open a subfolder, or return None if it is gone or closed to us."""
    try:
        return os.open(name, FOLDER, dir_fd=parent)
    except OSError as error:
        if error.errno in GONE:
            return None
        raise


def list_folder(fd: int) -> tuple[list[bytes], list[bytes]]:
    """Return the names of a folder's subfolders, and of its other entries."""
    folders: list[bytes] = []
    others: list[bytes] = []
    for entry in os.scandir(fd):
        if entry.is_dir(follow_symlinks=False):
            folders.append(os.fsencode(entry.name))
        else:
            others.append(os.fsencode(entry.name))
    return folders, others


def copy_tree(
    source: int,
    target: int,
    at: bytes = b"",
    copier: FileCopier = plain_copy,
    is_skipped: Callable[[bytes], bool] = lambda path: False,
) -> None:
    """Copy what one open folder holds into another. `at` is its path, with a closing slash.

    The subfolders come in the order of their names. One that the target has already is filled.
    """
    folders, others = list_folder(source)
    for name in others:
        if not is_skipped(at + name):
            copier(source, target, name, at + name)
    for name in sorted(folders):
        if is_skipped(at + name) or at.count(b"/") > MAX_DEPTH:
            continue
        if (inner := open_if_there(source, name)) is None:
            continue
        with closing_fd(inner):
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=target)
            with closing_fd(os.open(name, FOLDER, dir_fd=target)) as made:
                copy_tree(inner, made, at + name + b"/", copier, is_skipped)
                os.fchmod(made, os.fstat(inner).st_mode & 0o777 | 0o700)


def _clone_entry(source: int, target: int, name: bytes, path: bytes) -> None:
    info = os.lstat(name, dir_fd=source)
    if stat.S_ISDIR(info.st_mode):
        if path.count(b"/") > MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        with closing_fd(os.open(name, FOLDER, dir_fd=source)) as inner:
            os.mkdir(name, 0o700, dir_fd=target)
            with closing_fd(os.open(name, FOLDER, dir_fd=target)) as made:
                clone_tree(inner, made, path + b"/")
    elif stat.S_ISCHR(info.st_mode) and not info.st_rdev:
        os.mknod(name, stat.S_IFCHR, 0, dir_fd=target)
    elif not copy_file(source, target, name) and stat.S_ISREG(info.st_mode):
        os.close(os.open(name, _READ, dir_fd=source))  # This raises the reason.


def clone_tree(source: int, target: int, at: bytes = b"") -> None:
    """Copy all of an open folder, with the deletions that an overlay has recorded in it.

    Unlike `copy_tree`, it raises for what it cannot read. Sockets and pipes are left out.
    """
    for name in map(os.fsencode, os.listdir(source)):
        try:
            _clone_entry(source, target, name, at + name)
        except OSError as error:
            if error.errno in GONE and error.errno != errno.EACCES:
                continue
            if error.filename in (None, name):
                error.filename = os.fsdecode(at + name)
            raise
    with suppress(OSError):  # Most folders have no such mark.
        os.setxattr(target, OPAQUE, os.getxattr(source, OPAQUE))
    info = os.fstat(source)
    os.fchmod(target, info.st_mode & 0o777)
    os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))


def walk_entry(parent: int, name: bytes, path: bytes) -> Walk:
    """Yield an entry of an open folder under `path`, and then all that is below it."""
    try:
        info = os.lstat(name, dir_fd=parent)
    except (FileNotFoundError, PermissionError):
        return
    yield path, info
    if not stat.S_ISDIR(info.st_mode) or path.count(b"/") > MAX_DEPTH:
        return
    if (fd := open_if_there(parent, name)) is not None:
        with closing_fd(fd):
            for inner in map(os.fsencode, os.listdir(fd)):
                yield from walk_entry(fd, inner, path + b"/" + inner)


def walk(top: str, path: bytes) -> Walk:
    """Yield the entry at a relative path of `top`, if there is one, and all that is below it."""
    *folders, name = os.fsdecode(path).split("/")
    with (
        suppress(FileNotFoundError, NotADirectoryError, PermissionError),
        open_folder(None, top, *folders) as parent,
    ):
        yield from walk_entry(parent, os.fsencode(name), path)
