"""Learn from inotify which folders of a workspace have changed, so that a scan skips the rest."""

import os
from collections import defaultdict
from contextlib import suppress

from cortexfs.checkpoints.database import CheckpointDatabase
from cortexfs.host.inotify import ENTRY_EVENTS, INotify, close_later, flags

_WRITES = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE
_EVENTS = ENTRY_EVENTS | _WRITES | flags.DONT_FOLLOW | flags.ONLYDIR
_MAY_BE_WRITTEN = _WRITES | flags.MOVED_TO  # It may have been written under its last name.
_MAX_NAMES = 2000


def _may_have_other_names(path: bytes, events: int) -> bool:
    """Whether a written file is, or was, a hard link. A write has no event at its other names."""
    if not events & _MAY_BE_WRITTEN:
        return False
    if events & flags.DELETE or (events & _WRITES and events & flags.MOVED_TO):
        return True
    try:
        return os.lstat(path).st_nlink > 1
    except FileNotFoundError:
        return False
    except OSError:
        return True


class TreeWatch:
    """The events since a run's last scan. Without inotify, or at its limits, all may have changed.

    Events narrow a scan only while they are about plain files. Once a folder has come, gone or
    changed, the watches no longer match the paths, and the next scan looks at everything.
    """

    def __init__(self, has_events: bool) -> None:
        self._inotify: INotify | None = None
        self._followed: set[bytes] = set()
        self._folders: dict[int, bytes | None] = {}
        """The folder of each watch, or None if several paths lead to it."""
        self._events: dict[tuple[bytes, bytes], int] = defaultdict(int)
        """What has happened to each name in each folder."""
        self._is_complete = self._was_complete = False
        """Whether those events are all that has changed; and whether they were at the last scan."""
        if has_events:
            with suppress(OSError):
                self._inotify = INotify(nonblocking=True)

    def _read(self) -> None:
        if not self._inotify:
            return
        for event in self._inotify.read(timeout=0):
            folder = self._folders.get(event.wd)
            is_of_file = event.name and not event.mask & flags.ISDIR
            if folder is None or not is_of_file or len(self._events) > _MAX_NAMES:
                self.distrust()
            else:
                self._events[folder, os.fsencode(event.name)] |= event.mask

    def distrust(self) -> None:
        """Have the next scan look at everything."""
        self._is_complete = False

    def has_changed(self) -> bool:
        """Whether anything may have changed since `take`."""
        self._read()
        return not self._is_complete or bool(self._events)

    def take(self, workspace: str) -> set[bytes] | None:
        """Return the folders that have changed, or None if any may have. A scan must follow."""
        self._read()
        events, self._events = self._events, defaultdict(int)
        top = os.fsencode(workspace)
        self._was_complete = self._is_complete and not any(
            _may_have_other_names(b"%s/%s%s" % (top, *place), mask)
            for place, mask in events.items()
        )
        self._is_complete = self._inotify is not None
        return {folder for folder, _ in events} if self._was_complete else None

    def follow(self, db: CheckpointDatabase) -> None:
        """Watch every folder of the last scan. A new one may have changed since, unseen."""
        if not self._inotify:
            return
        top, folders = os.fsencode(db.workspace), db.folders()
        if self._was_complete and self._followed.issuperset(folders):
            return
        self._followed, watched = set(folders), dict[int, bytes | None]()
        try:
            for folder in folders:
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    number = self._inotify.add_watch(b"%s/%s" % (top, folder.rstrip(b"/")), _EVENTS)
                    # A link that has replaced a folder leads to folders that have another path.
                    watched[number] = None if number in watched else folder
        except OSError:
            self.close()
        if not watched.items() <= self._folders.items():
            self.distrust()
        self._folders = watched

    def close(self) -> None:
        self.distrust()
        if self._inotify:
            close_later(self._inotify)
            self._inotify = None
