"""The kernel's watches on what is guarded. They only say when to look, and cost nothing idle.

A project may be huge, so it is never watched whole: only the guarded files, and the folders that
lead to them. The watchfiles package is not used, as it wakes at every step to poll.
"""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.mounts import within
from cortexfs.guard import files, rules
from cortexfs.host import linux
from cortexfs.host.files import is_folder

# IN_ATTRIB, IN_DELETE_SELF, IN_MOVE_SELF and IN_DONT_FOLLOW.
_ITSELF = 0x4 | 0x400 | 0x800 | 0x2000000
# IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE and IN_DELETE. Not writes, or a busy log would wake us.
_FOLDER = _ITSELF | 0x40 | 0x80 | 0x100 | 0x200
# IN_MODIFY and IN_CLOSE_WRITE.
_FILE = _ITSELF | 0x2 | 0x8
_EVENT = struct.Struct("iIII")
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
        self._fd = -1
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
            self._fd = linux.watch() if self._fd < 0 else self._fd
            for path, events in _wanted(self._guarded):
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    numbers[path] = linux.add_watch(self._fd, path, events)
        except OSError as error:
            if limit := _LIMITS.get(error.errno or 0):
                cause = f"the kernel's limit fs.inotify.{limit} is reached; raise it with sysctl"
                raise CtxError("EDQUOT", cause) from None
            raise
        for number in self._paths.keys() - numbers.values():
            linux.remove_watch(self._fd, number)
        self._numbers, self._paths = numbers, {number: path for path, number in numbers.items()}

    def _concerns_us(self, data: bytes) -> bool:
        offset = 0
        while offset < len(data):
            number, _, _, size = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + size
            if number < 0:  # The queue overflowed.
                return True
            if number in self._paths:
                name = os.fsdecode(data[offset - size : offset].rstrip(b"\0"))
                path = os.path.join(self._paths[number], name) if name else self._paths[number]
                if any(within(path, rule) or within(rule, path) for rule in self._guarded):
                    return True
        return False

    async def changed(self) -> None:
        """Return once something guarded may have changed."""
        if self._fd < 0:
            await trio.sleep_forever()
        while True:
            await trio.lowlevel.wait_readable(self._fd)
            with suppress(BlockingIOError):
                if self._concerns_us(os.read(self._fd, 1 << 18)):
                    return
