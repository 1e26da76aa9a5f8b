"""Keep inotify watches on the guarded files. They say when to check, and cost nothing when idle.

A project may be huge, so only the guarded files and the folders that lead to them are watched. The
watchfiles package is not used, because it wakes up regularly to poll.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.paths import within
from cortexfs.guard import guard_rules, guarded_files
from cortexfs.host.files import is_folder
from cortexfs.host.inotify import ENTRY_EVENTS, Event, INotify, flags

_ITSELF = flags.ATTRIB | flags.DELETE_SELF | flags.MOVE_SELF | flags.DONT_FOLLOW
# A folder is not watched for writes, because a busy log file in it would keep waking the guard.
_FOLDER = _ITSELF | ENTRY_EVENTS
_FILE = _ITSELF | flags.MODIFY | flags.CLOSE_WRITE
_LIMITS = {errno.ENOSPC: "max_user_watches", errno.EMFILE: "max_user_instances"}


def _wanted(guarded: dict[str, str]) -> Iterator[tuple[str, int]]:
    """Yield each path to watch with its events, top down, so that no new entry is missed."""
    for rule, root in guarded.items():
        nearest = "/"
        for folder in guarded_files.folders_of(rule):
            if not is_folder(folder):
                break
            nearest = folder
            if within(folder, root):
                yield folder, _FOLDER
        yield nearest, _FOLDER
        yield from (
            (folder, _FOLDER) for folder, _ in islice(guard_rules.walk(rule), guard_rules.MAX_FILES)
        )
        yield from ((path, _FILE) for path in guard_rules.members(rule))


class Watches:
    """The inotify watches for the current rules. The watcher owns one for its lifetime."""

    def __init__(self) -> None:
        self._inotify: INotify | None = None
        self._guarded: dict[str, str] = {}
        self._descriptors: dict[str, int] = {}
        self._paths: dict[int, str] = {}
        self._earlier_descriptors: dict[str, int] = {}

    def follow(self, guarded: dict[str, str]) -> None:
        """Watch what these rules now match."""
        self._earlier_descriptors, self._guarded = self._descriptors, guarded
        # Repeat, to find a folder that was created after its parent was listed but not yet watched.
        for _ in range(3):
            known = self._descriptors
            self._renew()
            if self._descriptors.keys() <= known.keys():
                break

    def is_replaced(self, folder: str) -> bool:
        """Whether `folder` is no longer the one that was watched before the last `follow`.

        An inode's number cannot tell, since a new folder often gets that of one just removed.
        """
        if not self._inotify or folder not in self._earlier_descriptors:
            return False
        try:
            descriptor: int = self._inotify.add_watch(folder, _FOLDER)
        except OSError:
            return True
        return descriptor != self._earlier_descriptors[folder]

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()

    def _renew(self) -> None:
        descriptors = {}
        try:
            self._inotify = inotify = self._inotify or INotify(nonblocking=True)
            for path, events in _wanted(self._guarded):
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    descriptors[path] = inotify.add_watch(path, events)
        except OSError as error:
            if limit := _LIMITS.get(error.errno or 0):
                cause = f"the kernel's limit fs.inotify.{limit} is reached; raise it with sysctl"
                raise CtxError("EDQUOT", cause) from None
            raise
        for wd in self._paths.keys() - descriptors.values():
            with suppress(OSError):  # The kernel has already removed the watch of a deleted file.
                inotify.rm_watch(wd)
        self._descriptors, self._paths = descriptors, {wd: path for path, wd in descriptors.items()}

    def _is_relevant(self, event: Event) -> bool:
        if event.wd not in self._paths:
            return bool(event.mask & flags.Q_OVERFLOW)
        watched = self._paths[event.wd]
        path = os.path.join(watched, event.name) if event.name else watched
        return any(within(path, rule) or within(rule, path) for rule in self._guarded)

    async def changed(self) -> None:
        """Return once something guarded may have changed."""
        while self._inotify:
            await trio.lowlevel.wait_readable(self._inotify)
            if any(map(self._is_relevant, self._inotify.read(timeout=0))):
                return
        await trio.sleep_forever()
