"""Wait, with no polling, until the list of tasks or one task may have changed."""

from contextlib import suppress

from cortexfs.host import files
from cortexfs.host.inotify import ENTRY_EVENTS, INotify, flags
from cortexfs.inbox.job_folders import PENDING, UNSEEN, top_folder
from cortexfs.operations.task_ids import TaskId
from cortexfs.operations.task_list import with_copies
from cortexfs.service.instance import require

# A runtime that ends closes its lock file, and a journal is written while it stays open.
_EVENTS = ENTRY_EVENTS | flags.CLOSE_WRITE | flags.MODIFY


class TaskWatch:
    """Its descriptor becomes readable at a change. It wakes no agent, and its owner closes it."""

    def __init__(self, followed: TaskId | None = None) -> None:
        """For the task `followed`, each of its events counts as a change too."""
        self._inotify = INotify(nonblocking=True)
        self._followed = followed

    def fileno(self) -> int:
        return int(self._inotify.fileno())

    def renew(self) -> None:
        """Forget the changes so far, and watch any new folders. Raises if the instance is down."""
        self._inotify.read(timeout=0)
        instance = require()
        jobs, memory = top_folder(instance), f"{instance.home()}/memory"
        folders = [instance.status_folder(), instance.home(), memory, jobs]
        for agent in files.visible_names(jobs):
            folders += [f"{jobs}/{agent}/{state}" for state in ("", *PENDING, "blocked", UNSEEN)]
        folders += [f"{memory}/message", f"{memory}/message/@user/new"]
        # A take, a drop, a sync and a rewind each leave a note in the session.
        folders += [f"{task.folder(instance)}/context" for task in with_copies(instance)]
        if self._followed:
            folders += [own := self._followed.folder(instance), f"{own}/context"]
        self._inotify.add_watch(instance.runtime, ENTRY_EVENTS)  # Its log is written all the time.
        for folder in folders:
            with suppress(FileNotFoundError, NotADirectoryError):
                self._inotify.add_watch(folder, _EVENTS)

    def close(self) -> None:
        self._inotify.close()
