"""A session's files: in a folder of the mount or, for a temp session, in memory."""

import errno
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from cortexfs.abi.limits import KIB
from cortexfs.host import files

_BLOCK = 4 * KIB
PATCH_OVER = 64 * KIB


class MemoryFiles:
    """The files of a temp session, with the methods that `Session` needs of `DiskFiles`."""

    folder = ""

    def __init__(self) -> None:
        self._files: dict[str, bytearray] = {}

    def size(self, name: str) -> int:
        return len(self._files.get(name, b""))

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes:
        return bytes(self._files.get(name, b"")[offset:][:size])

    def value(self, name: str) -> bytes:
        return self.read(name)

    def put(self, name: str, data: bytes) -> None:
        self._files[name] = bytearray(data)

    def append(self, name: str, data: bytes) -> None:
        self._files.setdefault(name, bytearray()).extend(data)

    async def sync(self) -> None:
        pass

    @asynccontextmanager
    async def locked(self, *, is_unknown: bool = False) -> AsyncIterator[None]:
        yield


class DiskFiles:
    """The files of a stored session, written through the mount."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._journals: dict[str, int] = {}
        self._unsynced: set[int] = set()
        self._lock: int | None = None
        self._is_lock_due = False
        self._values: dict[str, tuple[tuple[int, ...], bytes]] = {}

    def size(self, name: str) -> int:
        try:
            return os.stat(f"{self.folder}/{name}").st_size
        except FileNotFoundError:
            return 0

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes:
        try:
            # With no size for the buffer, Python asks the mount whether the file is a terminal.
            with open(self._open(name, os.O_RDONLY), "rb", _BLOCK) as file:
                file.seek(offset)
                return file.read(-1 if size is None else size)
        except FileNotFoundError:
            return b""

    def value(self, name: str) -> bytes:
        """Read a file that `put` writes. The kernel answers a stat itself, but not a read."""
        try:
            info = os.stat(f"{self.folder}/{name}")
        except FileNotFoundError:
            return b""
        if info.st_size > _BLOCK:
            return self.read(name)
        version = files.version_of(info)
        if name not in self._values or self._values[name][0] != version:
            self._values[name] = version, self.read(name)
        return self._values[name][1]

    def _open(self, name: str, flags: int) -> int:
        """Open a file. Another member of a shared space could have put a link or a pipe here."""
        return os.open(f"{self.folder}/{name}", flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)

    def put(self, name: str, data: bytes) -> None:
        """Replace a file atomically, unless it is unchanged."""
        size = self.size(name)
        self._before_write()
        if size == len(data) and data and self.value(name) == data:
            return
        if "/" in name:
            with suppress(FileExistsError):
                os.mkdir(f"{self.folder}/{os.path.dirname(name)}")
        if size or len(data) > _BLOCK or not self._create(name, data):
            files.replace(f"{self.folder}/{name}", data, durable=False)

    def _create(self, name: str, data: bytes) -> bool:
        """Make a small file in place, which takes the mount half as long as a rename.

        One block is written whole, and until then the file is empty, which reads as missing.
        Returns False if the file must be replaced after all.
        """
        try:
            fd = os.open(f"{self.folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            with files.closing_fd(fd):
                if os.write(fd, data) != len(data):
                    return False
                self._values[name] = files.version_of(os.fstat(fd)), data
        except OSError:
            return False
        return True

    def patch(self, name: str, data: bytes) -> None:
        """Update a derived file, writing only the blocks that differ if it is large.

        That is not atomic, so use it only for a file that each run makes again.
        """
        if self.size(name) > PATCH_OVER:
            with suppress(OSError), open(self._open(name, os.O_RDWR), "r+b") as file:
                old = file.read()
                for offset in range(0, len(data), _BLOCK):
                    if (block := data[offset : offset + _BLOCK]) != old[offset : offset + _BLOCK]:
                        file.seek(offset)
                        file.write(block)
                file.truncate(len(data))
                return
        self.put(name, data)

    def replace_ends(self, name: str, head: bytes, offset: int, tail: bytes) -> bool:
        """Overwrite a derived file's start, and all from `offset` on. Returns False if it fails."""
        with suppress(OSError), open(self._open(name, os.O_RDWR), "r+b") as file:
            file.seek(offset)
            file.write(tail)
            file.truncate()
            file.seek(0)
            file.write(head)
            file.flush()
            return True
        return False

    def append(self, name: str, data: bytes) -> None:
        """Append whole records, under the lock. If the disk fills, none of them stays."""
        self._before_write()
        try:
            self._append(name, data)
        except OSError as error:
            if error.errno != errno.ENOTCONN or self._lock is None:
                raise
            self._lock_again(self._lock)
            self._append(name, data)

    def _lock_again(self, lock: int) -> None:
        """Go on after a restart of the mount, which ends each open file and the lock."""
        for name in list(self._journals):
            self._close(name)
        with files.closing_fd(self._open_folder()) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.dup2(fd, lock, inheritable=False)

    def _open_folder(self) -> int:
        return os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)

    def _append(self, name: str, data: bytes) -> None:
        if name not in self._journals:
            self._journals[name] = fd = self._open(name, os.O_RDWR | os.O_CREAT | os.O_APPEND)
            # A torn record must not swallow the next one.
            if (size := os.fstat(fd).st_size) and os.pread(fd, 1, size - 1) != b"\n":
                data = b"\n" + data
        fd, written = self._journals[name], 0
        self._unsynced.add(fd)
        try:
            while written < len(data):
                written += os.write(fd, data[written:])
        except OSError as error:
            with suppress(OSError):
                os.ftruncate(fd, os.fstat(fd).st_size - written)
            self._close(name)
            raise OSError(error.errno, error.strerror, f"{self.folder}/{name}") from None

    def _close(self, name: str) -> None:
        fd = self._journals.pop(name)
        self._unsynced.discard(fd)
        with suppress(OSError):
            os.close(fd)

    async def sync(self) -> None:
        """Make everything that was appended survive a loss of power."""
        import trio  # A command that only reads a session should not wait for this.

        pending, self._unsynced = self._unsynced, set()
        if pending:
            await trio.to_thread.run_sync(lambda: list(map(os.fsync, pending)))

    def _try_lock(self) -> bool:
        files.make_folders(self.folder)
        fd = self._open_folder()
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return False
        self._lock = fd
        return True

    def _before_write(self) -> None:
        if self._is_lock_due and not self._try_lock():
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY), self.folder)
        self._is_lock_due = False

    @asynccontextmanager
    async def locked(self, *, is_unknown: bool = False) -> AsyncIterator[None]:
        """Become the folder's only writer, across processes and users. A crash unlocks it.

        A folder whose name `is_unknown` to all others is made and locked only at the first write.
        Until then, the kernel knows that every file is missing, and need not ask the mount.
        """
        import trio

        while not is_unknown and not self._try_lock():
            await trio.sleep(0.02)
        self._is_lock_due = is_unknown
        try:
            yield
        finally:
            lock, self._lock, self._is_lock_due = self._lock, None, False
            for name in list(self._journals):
                self._close(name)
            if lock is not None:
                os.close(lock)


Files = MemoryFiles | DiskFiles
