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
from cortexfs.host.files import open_folder, staged

MAX_BYTES = 4 * MIB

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


@contextmanager
def _parent(path: str, modes: Sequence[int] = (), below: str = "/") -> Iterator[int]:
    """Open the folder that holds `path`. With `modes`, create missing folders inside `below`."""
    names, folders = path.split("/")[1:-1], folders_of(path)

    def create(parent: int, depth: int) -> None:
        if len(folders[depth]) > len(below):
            os.mkdir(name := names[depth], 0o700, dir_fd=parent)
            with open_folder(parent, name) as fd, suppress(OSError):
                os.chmod(f"/proc/self/fd/{fd}", modes[depth] | 0o700)
            _hand_over(parent, name)

    try:
        with open_folder(None, *names, create=create if modes else None) as fd:
            yield fd
    except NotADirectoryError as error:
        what = "a link" if os.path.islink(folder := f"/{error.filename}") else "not a folder"
        raise CtxError("ENOTDIR", f"{folder} is now {what}", "move it away") from None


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
            os.link(temporary, name, follow_symlinks=False, **at)
            return os.unlink(temporary, dir_fd=folder)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EOPNOTSUPP):
                raise
    return os.rename(temporary, name, **at)


def write(
    path: str, content: Content, modes: Sequence[int], expected: Stamp, below: str = "/"
) -> bool:
    """Put `content` in the file's place, whole. False if it is no longer as `expected`."""
    name, mode = os.path.basename(path), content.mode & 0o777
    with _parent(path, modes, below) as folder:
        try:
            with staged(
                name, content.data, durable=True, mode=mode, is_link=content.is_link, dir_fd=folder
            ) as temporary:
                _hand_over(folder, temporary)
                if stamp(path) != expected:
                    raise FileExistsError(errno.EEXIST, "another program has written it")
                _place(folder, temporary, name, vacant=expected is None)
        except FileExistsError:
            return False
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
    return True
