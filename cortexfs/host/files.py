"""Read and write files safely in folders that others can write, such as a space or a workspace.

A function follows no symlink unless its docstring says otherwise.
"""

import fcntl
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from errno import EACCES, EDQUOT, ELOOP, ENAMETOOLONG, ENOENT, ENOSPC, ENOTCONN, ENOTDIR, ENXIO
from functools import lru_cache, partial
from io import DEFAULT_BUFFER_SIZE, BufferedIOBase

from cortexfs.abi.errors import invalid
from cortexfs.abi.limits import MIB
from cortexfs.abi.names import fnv1a
from cortexfs.abi.text import CONVERT, adds_non_ascii, decode

MAX_BYTES = 16 * MIB
FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
# A file can change twice within one tick of the kernel's clock, and keep its timestamp.
TICK_NS = 20_000_000
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_UNREADABLE = {ENOENT, ENOTDIR, ELOOP, EACCES, ENXIO, ENAMETOOLONG}


@contextmanager
def closing_fd(fd: int) -> Iterator[int]:
    """Close a file descriptor at the end of the block."""
    try:
        yield fd
    finally:
        os.close(fd)


def remove_if_exists(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


@contextmanager
def if_readable() -> Iterator[None]:
    """Ignore a missing or forbidden file, but not a dead mount, which must not look empty."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNREADABLE:
            raise


def read(path: str, max_bytes: int = MAX_BYTES) -> bytes | None:
    """Return the start of a regular file, or None if it is unreadable or `path` has a link."""
    with if_readable(), closing_fd(os.open(path, _READ)) as fd:
        info, real = os.fstat(fd), os.readlink(f"/proc/self/fd/{fd}")
        if stat.S_ISREG(info.st_mode) and real in (path, f"{path} (deleted)"):
            return os.read(fd, min(info.st_size, max_bytes))
    return None


def read_head(path: str, size: int = 65536) -> str:
    """Read the start of a file that may be anything, even a pipe. Returns "" if that fails.

    It follows links.
    """
    with suppress(OSError, ValueError):
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.fsdecode(os.read(fd, size)).replace("\0", "")
        finally:
            os.close(fd)
    return ""


def as_text(data: bytes, errors: str = "replace") -> str:
    """Decode text and normalize newlines. A lone CR counts only if there is no LF, as in grep."""
    text = decode(data, errors)
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def read_text(path: str) -> str:
    return as_text(read(path) or b"")


def read_to_edit(path: str) -> str:
    """Read text that `write_edited` will write back, with any invalid bytes as they are."""
    return as_text(read(path) or b"", "surrogateescape")


def entries(folder: str) -> list[os.DirEntry[str]]:
    """List a folder. One that is missing or unreadable is empty."""
    with suppress(OSError):
        return list(os.scandir(folder))
    return []


def visible_names(folder: str) -> list[str]:
    """Return the sorted names in a folder, without hidden ones."""
    with if_readable():
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    return []


def is_folder(path: str) -> bool:
    """Whether `path` is a folder that is reached without a link."""
    return os.path.isdir(path) and os.path.realpath(path) == path


def stamp(info: os.stat_result) -> str:
    """Return a string that changes whenever the file does."""
    return f"{info.st_mtime_ns} {info.st_ctime_ns} {info.st_size}"


def version_of(info: os.stat_result) -> tuple[int, ...]:
    """Return what tells one state of a file from another, unless they are within `TICK_NS`."""
    return info.st_ctime_ns, info.st_ino, info.st_dev, info.st_size


def version(path: str) -> object:
    """Return a value that equals an earlier one only if a file, or a folder's entries, are as then.

    This follows symlinks.
    """
    with if_readable():
        info = os.stat(path)
        if time.time_ns() - info.st_ctime_ns < TICK_NS:
            return object()
        return version_of(info)
    return None


@lru_cache(64)
def _names_at(folder: str, version: object) -> list[str]:
    with if_readable():
        return sorted(os.listdir(folder))
    return []


def known_names(folder: str) -> list[str]:
    """Return the sorted names in a folder, which is listed again only once it has changed.

    Listing takes the mount a millisecond or two. The caller must not change the result.
    """
    return _names_at(folder, version(folder))


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """List a folder lazily, so that a caller who stops early does not pay for all of it."""
    with if_readable(), os.scandir(folder) as entries:
        yield from entries


def walk(
    base: str, start: str, include: Callable[[str, bool], bool]
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the regular files below `base/start`, with paths relative to `base`.

    `include` is called with each path, and with whether it is a folder.
    """
    pending = [start]
    while pending:
        for entry in _entries(f"{base}/{(folder := pending.pop())}"):
            path = f"{folder}/{entry.name}" if folder else entry.name
            if entry.is_dir(follow_symlinks=False):
                if include(path, True):
                    pending.append(path)
            elif entry.is_file(follow_symlinks=False) and include(path, False):
                with suppress(FileNotFoundError, PermissionError):
                    yield path, entry.stat(follow_symlinks=False)


def _open_child(parent: int, name: str, create: Callable[[], None] | None) -> int:
    try:
        return os.open(name, FOLDER, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
    with suppress(FileExistsError):
        create()
    return os.open(name, FOLDER, dir_fd=parent)


@contextmanager
def open_folder(
    start: int | None, *names: str, create: Callable[[int, int], None] | None = None
) -> Iterator[int]:
    """Open the folder that `names` lead to from `start`, or from /, following no link.

    If a folder is missing, `create` is called with its parent and its index in `names`. An
    OSError names the path up to the step that failed; a link gives NotADirectoryError.
    """
    fd = os.open("/", FOLDER) if start is None else os.dup(start)
    try:
        for depth, name in enumerate(names):
            try:
                child = _open_child(fd, name, partial(create, fd, depth) if create else None)
            except OSError as error:
                error.filename = "/".join(names[: depth + 1])
                raise
            os.close(fd)
            fd = child
        yield fd
    finally:
        os.close(fd)


def _refuse_bare_mountpoint(parent: str) -> None:
    """A mounted root has all of its entries, so one that is missing means that the mount is gone.

    Every service has the root in CTX_ROOT.
    """
    if parent == os.environ.get("CTX_ROOT"):
        raise OSError(ENOTCONN, os.strerror(ENOTCONN), parent)


def make_folders(folder: str, mode: int = 0o777) -> None:
    """Like os.makedirs with exist_ok, for a folder in the mount. It does follow links."""
    if not os.path.isdir(folder):
        _refuse_bare_mountpoint(parent := os.path.dirname(folder))
        make_folders(parent)
        os.makedirs(folder, mode, exist_ok=True)


@contextmanager
def open_or_create_folder(folder: str) -> Iterator[int]:
    """Open an absolute folder, following no link and creating the folders that are missing."""
    parts = [name for name in folder.split("/") if name]

    def create(parent: int, index: int) -> None:
        _refuse_bare_mountpoint("/" + "/".join(parts[:index]))
        os.mkdir(parts[index], dir_fd=parent)

    try:
        with open_folder(None, *parts, create=create) as fd:
            yield fd
    except NotADirectoryError as error:
        name = os.path.basename(error.filename)
        cause = f"{folder} leads through {name}, which is a link or a file"
        raise invalid(cause, "put a real folder there") from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, folder) from None


def temporary_name(name: str) -> str:
    """Return the name under which the only writer of the file `name` stages it."""
    return f".ctx-{fnv1a(name)}.tmp"


@contextmanager
def staged(
    path: str,
    data: bytes,
    *,
    durable: bool,
    mode: int | None = None,
    owner: tuple[int, int] | None = None,
    is_link: bool = False,
    is_only_writer: bool = False,
    dir_fd: int | None = None,
) -> Iterator[str]:
    """Write a temporary file beside `path`, and yield its name for the caller to move into place.

    An exception removes the file. The arguments are those of `replace`, and with `is_link`, `data`
    is the target of a symlink. A caller that holds a lock passes `is_only_writer`: the temporary
    name is then the same each time, so the next attempt removes what a killed one has left.
    """
    folder, name = os.path.dirname(path) or ".", os.path.basename(path)
    temporary = f"{folder}/{temporary_name(name if is_only_writer else os.urandom(6).hex())}"
    try:
        if is_only_writer:
            with suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=dir_fd)
        if is_link:
            os.symlink(data, temporary, dir_fd=dir_fd)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            fd = os.open(temporary, flags, 0o666 if mode is None else 0o600, dir_fd=dir_fd)
            # With no size for the buffer, Python asks the mount whether the file is a terminal.
            with open(fd, "wb", DEFAULT_BUFFER_SIZE) as file:
                file.write(data)
                file.flush()
                if owner:
                    os.fchown(fd, *owner)
                if mode is not None:  # Last, because a write or a chown clears set-id bits.
                    os.fchmod(fd, mode)
                if durable:
                    os.fsync(fd)
        yield temporary
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary, dir_fd=dir_fd)
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, path) from None
        raise
    if durable:
        _sync_folder(folder, dir_fd)


def replace(
    path: str,
    data: bytes,
    *,
    durable: bool,
    mode: int | None = None,
    owner: tuple[int, int] | None = None,
    dir_fd: int | None = None,
) -> None:
    """Create or replace a file atomically: a reader sees the old content or the new.

    With `durable`, the new content also survives a loss of power once this returns. Keys and
    users' settings need that, and files that can be derived again do not. With no `mode`, the
    umask decides. A link at `path` itself is replaced, but links among its folders are followed.
    """
    with staged(path, data, durable=durable, mode=mode, owner=owner, dir_fd=dir_fd) as temporary:
        os.rename(temporary, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)


def _sync_folder(folder: str, dir_fd: int | None) -> None:
    """Make a rename durable. The file is in place already, so a failure here is not reported."""
    with suppress(OSError), closing_fd(os.open(folder, os.O_DIRECTORY, dir_fd=dir_fd)) as fd:
        os.fsync(fd)


def write(path: str, content: str | bytes, *, durable: bool = True) -> None:
    """Replace a file in a folder that others can write: make its folders, and follow no link."""
    data = content.encode("utf-8", "replace") if isinstance(content, str) else content
    folder, name = os.path.split(path)
    with open_or_create_folder(folder) as folder_fd:
        replace(name, data, durable=durable, dir_fd=folder_fd)


def write_edited(path: str, before: str, after: str) -> None:
    """Write the changed text of a file, of which `read_to_edit` has returned `before`."""
    if not re.search("[\udc80-\udcff]", before):
        write(path, after)
    elif "\0" in before or adds_non_ascii(before, after):
        raise invalid(f"{path} is not UTF-8, so this text cannot be added to it", CONVERT)
    else:
        write(path, after.encode("utf-8", "surrogateescape"))


def move(old: str, new: str) -> bool:
    """Rename a file. If several processes try at once, only one gets True."""
    (source, name), (target, new_name) = os.path.split(old), os.path.split(new)
    with open_or_create_folder(source) as origin, open_or_create_folder(target) as destination:
        try:
            os.rename(name, new_name, src_dir_fd=origin, dst_dir_fd=destination)
        except FileNotFoundError:
            return False
    return True


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Hold an exclusive lock on a folder, across processes, to read and then change its files."""
    with open_or_create_folder(folder) as folder_fd:
        fd = os.open(".", os.O_RDONLY, dir_fd=folder_fd)
    with closing_fd(fd):
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield


def overwrite(file: BufferedIOBase, data: bytes) -> None:
    """Write an open file in place, which keeps its inode, and so its hard links."""
    before = os.fstat(file.fileno()).st_size
    try:
        # Reserve the space first, so that a full disk fails before any old byte is lost.
        os.posix_fallocate(file.fileno(), 0, len(data))
    except OSError as error:
        if error.errno in (ENOSPC, EDQUOT):
            file.truncate(before)
            raise
    file.write(data)
    file.truncate()
