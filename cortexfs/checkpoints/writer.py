"""Write planned steps into a tree in which somebody else may be working.

A step names the entry that its plan saw. The writer replaces only that entry: it looks just before,
swaps the two files atomically, and looks again at the one that it took out. If that is not the
expected one, or a process has it open for writing, it goes back, and the step is skipped.

A step that is done already is passed over, so a write that was cut off can simply be repeated.
A file is staged under one temporary name and swapped under another. So after a kill, the first
holds only our own writing, and the second, which may hold somebody's save, gets its second look.
What is replaced stays in the checkpoints, even a file that is too large for their database.

A removed file is made anew, so it belongs to whoever undoes. If it was another user's, it loses its
setuid and setgid bits.
"""

import errno
import fcntl
import hashlib
import math
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cortexfs.checkpoints import large_files
from cortexfs.checkpoints.database import Change, CheckpointDatabase, TreeEntry
from cortexfs.checkpoints.differences import is_folder, same
from cortexfs.checkpoints.scan import entry_in
from cortexfs.host import linux
from cortexfs.host.files import closing_fd, open_folder, overwrite, staged, temporary_name
from cortexfs.host.tree_copy import copy_file

_NO_REPLACE, _EXCHANGE = 1, 2


class _Skipped(Exception):
    """The entry is no longer the one that the step was planned for."""


def _look(fd: int, name: str) -> TreeEntry | None:
    return entry_in(fd, name, lambda data: hashlib.sha256(data).digest())


def _is_being_written(fd: int, name: str) -> bool:
    """Whether a process has the file open for writing, in which case it cannot be leased."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with closing_fd(os.open(name, flags, dir_fd=fd)) as file:
            # A broken lease sends a signal, and the default one would end this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        # NFS refuses a lease in the same way for any file, so try one that nobody can have open.
        return error.errno == errno.EAGAIN and _has_leases(fd)
    return False


def _has_leases(folder: int) -> bool:
    with (
        suppress(OSError),
        closing_fd(os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600, dir_fd=folder)) as file,
    ):
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        return True
    return False


def _holds(fd: int, name: str, *expected: TreeEntry | None) -> bool:
    return not _is_being_written(fd, name) and _look(fd, name) in expected


def _rename(fd: int, old: str, new: str, flags: int) -> None:
    """Rename with flags, or plainly on a file system that lacks them."""
    try:
        linux.rename(fd, old, fd, new, flags)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        os.rename(old, new, src_dir_fd=fd, dst_dir_fd=fd)


def _swap_name(name: str) -> str:
    return temporary_name(f"{name}/swapped")


def _set_aside(fd: int, temporary: str, name: str) -> None:
    """Give a visible name to a version that was saved in the instant of a swap."""
    os.rename(temporary, f"{name[:200]}.saved-{os.urandom(3).hex()}", src_dir_fd=fd, dst_dir_fd=fd)


def _look_again(fd: int, name: str, step: Change) -> bool:
    """Dispose of what a swap has taken out. Returns False if that was somebody else's version."""
    swapped = _swap_name(name)
    if _holds(fd, swapped, step.old, step.new, None):
        with suppress(FileNotFoundError):
            os.unlink(swapped, dir_fd=fd)
        return True
    if step.new and not is_folder(step.new) and _holds(fd, name, step.new):
        _rename(fd, swapped, name, _EXCHANGE)
        if _holds(fd, swapped, step.new):
            os.unlink(swapped, dir_fd=fd)
        elif _look(fd, swapped):
            _set_aside(fd, swapped, name)
        return False
    try:
        _rename(fd, swapped, name, _NO_REPLACE)
    except FileExistsError:
        _set_aside(fd, swapped, name)
    return False


def _chmod_folder(parent: int, name: str, mode: int) -> None:
    with open_folder(parent, name) as fd:
        os.chmod(f"/proc/self/fd/{fd}", mode)


def _overwrite(fd: int, name: str, data: bytes, entry: TreeEntry) -> bool:
    """Write a file in place. Returns False if we may not."""
    with suppress(PermissionError):
        flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(name, flags, dir_fd=fd), "r+b") as file:
            overwrite(file, data)
            with suppress(PermissionError):
                os.fchmod(file.fileno(), entry.mode)
        return True
    return False


class Writer:
    """Writes steps into the workspace of one database."""

    def __init__(
        self, db: CheckpointDatabase, *, source: str = "", in_place_since: float = math.inf
    ) -> None:
        """A large file is taken from the tree `source`, or else from those that were kept.

        A file with other hard links is written in place if it was modified after `in_place_since`,
        since that edit reached its other names too. Otherwise those keep the old content.
        """
        self._db, self._source, self._in_place_since = db, source, in_place_since

    @contextmanager
    def _in_parent(self, step: Change) -> Iterator[tuple[int, str]]:
        """Yield the folder of a step's path, made writable for the moment, and the name in it."""
        *folders, name = step.name.split("/")
        with open_folder(None, self._db.workspace, *folders) as fd:
            mode = stat.S_IMODE(os.fstat(fd).st_mode)
            if not mode & stat.S_IWUSR:
                _chmod_folder(fd, ".", mode | stat.S_IWUSR)
            try:
                # A killed writer may have left either temporary file.
                with suppress(FileNotFoundError):
                    os.unlink(temporary_name(name), dir_fd=fd)
                _look_again(fd, name, step)
                yield fd, name
            finally:
                if not mode & stat.S_IWUSR:
                    _chmod_folder(fd, ".", mode)

    def _keep(self, fd: int, name: str, path: bytes, entry: TreeEntry) -> None:
        if entry.kind == "large" and not large_files.keep(self._db, fd, name, path, entry):
            raise _Skipped

    def _remove(self, fd: int, name: str, step: Change) -> None:
        now = _look(fd, name)
        if not now or (step.new and is_folder(now) == is_folder(step.new)):
            return
        if is_folder(now) and is_folder(step.old):
            try:
                os.rmdir(name, dir_fd=fd)
            except OSError as error:
                # What is left in it is the user's, or is not in the checkpoint.
                if error.errno != errno.ENOTEMPTY:
                    raise
            return
        if now != step.old or _is_being_written(fd, name):
            raise _Skipped
        self._keep(fd, name, step.path, now)
        os.rename(name, _swap_name(name), src_dir_fd=fd, dst_dir_fd=fd)
        if not _look_again(fd, name, step):
            raise _Skipped

    @contextmanager
    def _staged(self, fd: int, name: str, path: bytes, entry: TreeEntry) -> Iterator[str]:
        """Yield the name of a temporary file in the folder `fd`, which is the wanted entry."""
        if entry.is_stored:
            data, is_link = self._db.get(entry.hash), entry.kind == "link"
            with staged(
                name,
                data,
                durable=False,
                mode=entry.mode,
                is_link=is_link,
                is_only_writer=True,
                dir_fd=fd,
            ) as temporary:
                yield temporary
            return
        if self._source:
            *folders, source_name = self._source, *os.fsdecode(path).split("/")
        else:
            *folders, source_name = os.path.split(self._db.kept_file(path, entry))
        temporary = temporary_name(name)
        try:
            with open_folder(None, *folders) as source:
                copy_file(source, fd, os.fsencode(source_name), os.fsencode(temporary))
            if not (copied := _look(fd, temporary)) or copied.hash != entry.hash:
                raise _Skipped
            os.chmod(temporary, entry.mode & 0o777, dir_fd=fd)
            yield temporary
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=fd)

    def _replace(self, fd: int, name: str, step: Change) -> None:
        path, now, wanted = step
        assert now and wanted
        if _is_being_written(fd, name):
            raise _Skipped
        self._keep(fd, name, path, now)
        info = os.lstat(name, dir_fd=fd)
        is_edit = now.kind == wanted.kind == "file"
        is_in_place = is_edit and info.st_nlink > 1 and info.st_mtime >= self._in_place_since
        if is_in_place and _overwrite(fd, name, self._db.get(wanted.hash), wanted):
            return
        with self._staged(fd, name, path, wanted) as temporary:
            if is_edit and (info.st_uid, info.st_gid) != (os.geteuid(), os.getegid()):
                with suppress(PermissionError):
                    os.chown(temporary, info.st_uid, info.st_gid, dir_fd=fd, follow_symlinks=False)
            os.rename(temporary, _swap_name(name), src_dir_fd=fd, dst_dir_fd=fd)
        try:
            # Staging takes long enough for a save, and without the swap this is the last look.
            if os.lstat(name, dir_fd=fd).st_ctime_ns != info.st_ctime_ns:
                raise _Skipped
            _rename(fd, _swap_name(name), name, _EXCHANGE)
        except (_Skipped, OSError):
            os.unlink(_swap_name(name), dir_fd=fd)
            raise
        if not _look_again(fd, name, step):
            raise _Skipped

    def _put(self, fd: int, name: str, step: Change) -> None:
        now, wanted = _look(fd, name), step.new
        assert wanted
        if is_folder(wanted) and not now:
            os.mkdir(name, wanted.mode | 0o700, dir_fd=fd)
        elif now == wanted or (is_folder(now) and is_folder(wanted)):
            return
        elif not now and (not step.old or is_folder(step.old)):
            with self._staged(fd, name, step.path, wanted) as temporary:
                _rename(fd, temporary, name, _NO_REPLACE)
        elif now and now == step.old and not is_folder(now):
            self._replace(fd, name, step)
        else:
            raise _Skipped

    def recover(self, steps: list[Change]) -> None:
        """Clear up after a writer of these steps that may have been killed, and write no more."""
        for step in steps:
            with suppress(OSError), self._in_parent(step):
                pass

    def write(self, steps: list[Change]) -> list[Change]:
        """Carry out the steps, each folder before its contents, and return those skipped."""
        skipped: set[bytes] = set()
        for step in reversed(steps):
            if step.old and (not step.new or is_folder(step.old) != is_folder(step.new)):
                try:
                    with self._in_parent(step) as (fd, name):
                        self._remove(fd, name, step)
                except (FileNotFoundError, NotADirectoryError):
                    pass
                except _Skipped:
                    skipped.add(step.path)
        for step in steps:
            if step.new and step.path not in skipped:
                try:
                    with self._in_parent(step) as (fd, name):
                        self._put(fd, name, step)
                except (_Skipped, FileNotFoundError, NotADirectoryError, FileExistsError):
                    skipped.add(step.path)
        # Modes come last, since a folder's own mode may deny access to it.
        for step in reversed(steps):
            path, old, new = step
            if new and is_folder(new) and not same(old, new) and path not in skipped:
                with suppress(FileNotFoundError), self._in_parent(step) as (fd, name):
                    _chmod_folder(fd, name, new.mode)
        return [step for step in steps if step.path in skipped]
