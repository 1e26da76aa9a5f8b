"""The kernel's watches on what is guarded. They only say when to look, and cost nothing idle.

A project may be huge, so it is never watched whole: only the guarded files, and the folders that
lead to them. The watchfiles package is not used, as it wakes at every step to poll.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.mounts import within
from cortexfs.guard import files, rules
from cortexfs.host.files import is_folder
from cortexfs.host.inotify import ENTRY_EVENTS, Event, INotify, flags

_ITSELF = flags.ATTRIB | flags.DELETE_SELF | flags.MOVE_SELF | flags.DONT_FOLLOW
# A folder is not watched for writes, because a busy log file in it would keep waking the guard.
_FOLDER = _ITSELF | ENTRY_EVENTS
_FILE = _ITSELF | flags.MODIFY | flags.CLOSE_WRITE
_LIMITS = {errno.ENOSPC: "max_user_watches", errno.EMFILE: "max_user_instances"}


def _wanted(guarded: dict[str, str]) -> Iterator[tuple[str, int]]:
    """From the top down, so that what appears below a watched folder cannot be missed."""
    for rule, root in guarded.items():
        nearest = "/"
        for folder in files.folders_of(rule):
            if not is_folder(folder):
                break
            nearest = folder
            if within(folder, root):
                yield folder, _FOLDER
        yield nearest, _FOLDER
        yield from ((folder, _FOLDER) for folder, _ in islice(rules.walk(rule), rules.MAX_FILES))
        yield from ((path, _FILE) for path in rules.members(rule))


class Watches:
    def __init__(self) -> None:
        self._inotify: INotify | None = None
        self._guarded: dict[str, str] = {}
        self._numbers: dict[str, int] = {}
        self._paths: dict[int, str] = {}

    def follow(self, guarded: dict[str, str]) -> set[str]:
        """Watch these rules. Returns the paths that are not the inode that they last were."""
        # A folder made between the listing of its parent and the watch on that shows in a repeat.
        before, self._guarded = self._numbers, guarded
        for _ in range(3):
            known = self._numbers
            self._renew()
            if self._numbers.keys() <= known.keys():
                break
        return {path for path, number in before.items() if self._numbers.get(path) != number}

    def _renew(self) -> None:
        numbers = {}
        try:
            self._inotify = inotify = self._inotify or INotify(nonblocking=True)
            for path, events in _wanted(self._guarded):
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    numbers[path] = inotify.add_watch(path, events)
        except OSError as error:
            if limit := _LIMITS.get(error.errno or 0):
                cause = f"the kernel's limit fs.inotify.{limit} is reached; raise it with sysctl"
                raise CtxError("EDQUOT", cause) from None
            raise
        for number in self._paths.keys() - numbers.values():
            with suppress(OSError):  # The kernel has already removed the watch of a deleted file.
                inotify.rm_watch(number)
        self._numbers, self._paths = numbers, {number: path for path, number in numbers.items()}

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
