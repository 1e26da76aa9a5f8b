"""Files in folders that others can write, such as a space or a workspace. No link is followed."""

import errno
import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cortexfs.abi.errors import invalid
from cortexfs.abi.limits import MIB
from cortexfs.abi.text import decode

MAX_BYTES = 16 * MIB
# A file may change again within one tick of the clock that stamps it.
TICK_NS = 20_000_000
_UNREADABLE = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.ENXIO}
_UNREADABLE |= {errno.ENAMETOOLONG}


@contextmanager
def if_readable() -> Iterator[None]:
    """Pass over what is gone or barred. A dead mount must not look like an empty one."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNREADABLE:
            raise


def read(path: str, most: int = MAX_BYTES) -> bytes | None:
    """The start of a regular file, if no part of `path` is a link."""
    with if_readable():
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            found, real = os.fstat(fd), os.readlink(f"/proc/self/fd/{fd}")
            if stat.S_ISREG(found.st_mode) and real in (path, f"{path} (deleted)"):
                return os.read(fd, min(found.st_size, most))
        finally:
            os.close(fd)
    return None


def as_text(data: bytes) -> str:
    """A lone CR ends a line only where nothing else does, so that lines count as in grep."""
    text = decode(data)
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def read_text(path: str) -> str:
    return as_text(read(path) or b"")


def names(folder: str) -> list[str]:
    with if_readable():
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    return []


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def stamp(found: os.stat_result) -> str:
    return f"{found.st_mtime_ns} {found.st_ctime_ns} {found.st_size}"


def walk(
    base: str, start: str, wanted: Callable[[str, bool], bool]
) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files below `base/start`, by their paths from `base`."""
    pending = [start]
    while pending:
        folder, entries = pending.pop(), []
        with if_readable():
            entries = sorted(os.scandir(f"{base}/{folder}"), key=lambda entry: entry.name)
        for entry in entries:
            path = f"{folder}/{entry.name}" if folder else entry.name
            if entry.is_dir(follow_symlinks=False):
                if wanted(path, True):
                    pending.append(path)
            elif entry.is_file(follow_symlinks=False) and wanted(path, False):
                with suppress(FileNotFoundError, PermissionError):
                    yield path, entry.stat(follow_symlinks=False)


@contextmanager
def opened(folder: str) -> Iterator[int]:
    """A descriptor of an absolute folder, which is made if it is missing."""
    fd = os.open("/", os.O_PATH)
    try:
        for name in filter(None, folder.split("/")):
            flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
            try:
                inner = os.open(name, flags, dir_fd=fd)
            except FileNotFoundError:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=fd)
                inner = os.open(name, flags, dir_fd=fd)
            except NotADirectoryError:
                raise invalid(
                    f"{folder} leads through {name}, which is a link or a file",
                    "put a real folder there",
                ) from None
            os.close(fd)
            fd = inner
        yield fd
    except OSError as error:
        raise OSError(error.errno, error.strerror, folder) from None
    finally:
        os.close(fd)


def replace(
    path: str, data: bytes, *, durable: bool, mode: int | None = None, dir_fd: int | None = None
) -> None:
    """Create or replace a file atomically: a reader sees the old content or the new.

    With `durable`, the new content also survives a loss of power once this returns. Keys and
    users' settings need that, and files that can be derived again do not. With no `mode`, the
    umask decides. A link at `path` itself is replaced, but links among its folders are followed.
    """
    folder = os.path.dirname(path) or "."
    temporary = f"{folder}/.{os.urandom(6).hex()}"
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(temporary, flags, mode or 0o666, dir_fd=dir_fd), "wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.rename(temporary, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary, dir_fd=dir_fd)
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, path) from None
        raise
    if durable:
        _sync_folder(folder, dir_fd)


def _sync_folder(folder: str, dir_fd: int | None) -> None:
    """Make a rename durable. The file is in place already, so a failure here is not reported."""
    with suppress(OSError):
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY, dir_fd=dir_fd)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


def write(path: str, content: str | bytes, *, durable: bool = True) -> None:
    """Replace a file in a folder that others can write: make its folders, and follow no link."""
    data = content.encode("utf-8", "replace") if isinstance(content, str) else content
    folder, name = os.path.split(path)
    with opened(folder) as at:
        replace(name, data, durable=durable, dir_fd=at)


def move(old: str, new: str) -> bool:
    """Rename a file. Of all who try at once, one gets True."""
    (source, name), (target, new_name) = os.path.split(old), os.path.split(new)
    with opened(source) as origin, opened(target) as destination:
        try:
            os.rename(name, new_name, src_dir_fd=origin, dst_dir_fd=destination)
        except FileNotFoundError:
            return False
    return True


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Be the one, of all processes, that reads and then changes what is in a folder."""
    with opened(folder) as at:
        fd = os.open(".", os.O_RDONLY, dir_fd=at)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)
