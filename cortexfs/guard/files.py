"""Reading and writing a guarded file, never through a link.

A guarded path had no link among its folders when it was added, so one found there now is new.
"""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import MIB
from cortexfs.guard.damage import Content

MAX_BYTES = 4 * MIB
_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW

Stamp = tuple[int, ...] | None


def stamp(path: str) -> Stamp:
    """What changes whenever the file does."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def folders_of(path: str) -> list[str]:
    """Every folder above `path` but /, outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(2, len(parts))]


def folder_modes(path: str) -> list[int]:
    return [stat.S_IMODE(os.lstat(folder).st_mode) for folder in folders_of(path)]


def _hand_over(folder: int, name: str) -> None:
    """What root restores in a user's folder must stay that user's to edit."""
    if os.getuid() == 0:
        owner = os.fstat(folder)
        with suppress(OSError):  # Not every file system has owners.
            os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)


def _make_folder(parent: int, name: str, mode: int) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
        fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        with suppress(OSError):
            os.fchmod(fd, mode | 0o700)
        os.close(fd)
        _hand_over(parent, name)


@contextmanager
def _parent(path: str, modes: Sequence[int] = (), below: str = "/") -> Iterator[int]:
    """The file's folder. With `modes`, the missing folders inside `below` are made."""
    fd = os.open("/", _FOLDER)
    try:
        for depth, folder in enumerate(folders_of(path)):
            name = os.path.basename(folder)
            try:
                if modes and len(folder) > len(below) and not os.path.lexists(folder):
                    _make_folder(fd, name, modes[depth])
                inner = os.open(name, _FOLDER, dir_fd=fd)
            except NotADirectoryError:
                what = "a link" if os.path.islink(folder) else "not a folder"
                raise CtxError("ENOTDIR", f"{folder} is now {what}", "move it away") from None
            os.close(fd)
            fd = inner
        yield fd
    finally:
        os.close(fd)


def read(path: str) -> Content | None:
    """None if there is no such file. Raises for what cannot be guarded."""
    name = os.path.basename(path)
    try:
        with _parent(path) as folder:
            mode = os.lstat(name, dir_fd=folder).st_mode
            if stat.S_ISLNK(mode):
                return Content(os.fsencode(os.readlink(name, dir_fd=folder)), mode)
            if not stat.S_ISREG(mode):
                raise CtxError("EINVAL", f"{path} is not a regular file", "move it away")
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    with open(fd, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        cause = f"{path} is over {MAX_BYTES // MIB} MiB"
        raise CtxError("E2BIG", cause, "the guard is for small files; keep this one in git")
    return Content(data, mode)


def _place(folder: int, temporary: str, name: str, vacant: bool) -> None:
    at = {"src_dir_fd": folder, "dst_dir_fd": folder}
    if vacant:
        try:
            # Unlike a rename, this fails if an editor has just made the file.
            return os.link(temporary, name, follow_symlinks=False, **at)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EOPNOTSUPP):
                raise
    return os.rename(temporary, name, **at)


def write(
    path: str, content: Content, modes: Sequence[int], expected: Stamp, below: str = "/"
) -> bool:
    """Put `content` in the file's place, whole. False if it is no longer as `expected`."""
    temporary = f".ctx-guard-{os.urandom(4).hex()}.tmp"
    with _parent(path, modes, below) as folder:
        try:
            if content.is_link:
                os.symlink(content.data, temporary, dir_fd=folder)
            else:
                fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
                with open(fd, "wb") as file:
                    file.write(content.data)
                    os.fchmod(fd, content.mode & 0o777)
            _hand_over(folder, temporary)
            if stamp(path) != expected:
                return False
            _place(folder, temporary, os.path.basename(path), vacant=expected is None)
        except FileExistsError:
            return False
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        finally:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
    return True
