"""Read and write a guarded file without following a link.

A guarded path had no link among its folders when it was added, so any link there now is new.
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
    """Return a value that changes whenever the file does, or None if the file is missing."""
    try:
        info = os.lstat(path)
    except OSError:
        return None
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def folders_of(path: str) -> list[str]:
    """Return every folder above `path` except /, outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(2, len(parts))]


def folder_modes(path: str) -> list[int]:
    return [stat.S_IMODE(os.lstat(folder).st_mode) for folder in folders_of(path)]


def _inherit_owner(folder: int, name: str) -> None:
    """As root, give a restored file to its folder's owner, who must still be able to edit it."""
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
            _inherit_owner(parent, name)

    try:
        with open_folder(None, *names, create=create if modes else None) as fd:
            yield fd
    except NotADirectoryError as error:
        what = "a link" if os.path.islink(folder := f"/{error.filename}") else "not a folder"
        raise CtxError("ENOTDIR", f"{folder} is now {what}", "move it away") from None


def read(path: str) -> Content | None:
    """Return the file's content, or None if it is missing. Raise if it cannot be guarded."""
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


def _move_into_place(folder: int, temporary: str, name: str, vacant: bool) -> None:
    """Move the temporary file to `name`. With `vacant`, fail if something is already there."""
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
    """Replace the file atomically and durably. Return False if its stamp is not `expected`.

    Missing folders inside `below` are created with their `modes`.
    """
    name, mode = os.path.basename(path), content.mode & 0o777
    with _parent(path, modes, below) as folder:
        try:
            with staged(
                name,
                content.data,
                durable=True,
                mode=mode,
                is_link=content.is_link,
                is_only_writer=True,
                dir_fd=folder,
            ) as temporary:
                _inherit_owner(folder, temporary)
                if stamp(path) != expected:
                    raise FileExistsError(errno.EEXIST, "another program has written it")
                _move_into_place(folder, temporary, name, vacant=expected is None)
        except FileExistsError:
            return False
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
    return True
