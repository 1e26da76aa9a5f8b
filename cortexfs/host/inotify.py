"""Wait for changes in folders with inotify. Tool workers do not import this, to start faster."""

import ctypes
import threading

import inotify_simple
from inotify_simple import Event, INotify, flags

__all__ = ["ENTRY_EVENTS", "Event", "FolderWatch", "INotify", "close_later", "flags"]

# It would run ldconfig to find the C library, which this process has already.
inotify_simple._libc = ctypes.CDLL(None, use_errno=True)

ENTRY_EVENTS = flags.MOVED_FROM | flags.MOVED_TO | flags.CREATE | flags.DELETE


def close_later(inotify: INotify) -> None:
    """Close in a thread, since the kernel takes up to 20 ms to let go of the watches."""
    threading.Thread(target=inotify.close).start()


class FolderWatch:
    """Reports that an entry of a watched folder was written, created, moved or deleted.

    It holds one inotify descriptor until its owner calls `close`. Code that does not use trio
    passes the watch to `select` and then calls `drain`.
    """

    def __init__(self) -> None:
        self._inotify = INotify(nonblocking=True)

    def add(self, *folders: str) -> None:
        """Watch these folders too. Adding a folder again is harmless."""
        for folder in folders:
            self._inotify.add_watch(folder, ENTRY_EVENTS | flags.CLOSE_WRITE)

    def fileno(self) -> int:
        return int(self._inotify.fileno())

    def drain(self) -> None:
        """Discard the queued events."""
        self._inotify.read(timeout=0)

    async def changed(self) -> None:
        """Wait for a change, then discard the queued events."""
        import trio

        await trio.lowlevel.wait_readable(self)
        self.drain()

    def close(self) -> None:
        self._inotify.close()
