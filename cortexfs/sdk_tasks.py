"""The SDK's `Task`, which does what `ctx task` does."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cortexfs.abi.requests import RunOptions
from cortexfs.sdk_client import checked_options

# The operations are imported when they are called, since every `@tool` imports the SDK.
if TYPE_CHECKING:
    from cortexfs.operations.results import Diff, Synced
    from cortexfs.operations.rewind import Rewound
    from cortexfs.operations.take import Taken
    from cortexfs.operations.task_details import TaskDetails
    from cortexfs.operations.task_list import ListedTask

Folder = str | os.PathLike[str]


class Task:
    """A task that exists. `name` is its session's, or AGENT/SESSION. It holds no connection."""

    def __init__(self, name: str) -> None:
        from cortexfs.operations.task_names import find_task

        self._id = find_task(name)
        self.agent, self.name = self._id

    def __repr__(self) -> str:
        return f"Task({str(self._id)!r})"

    @classmethod
    def start(
        cls,
        name: str,
        text: str,
        *,
        workers: Sequence[str] = (),
        directory: Folder = ".",
        **options: Any,
    ) -> list["Task"]:
        """Start an attempt for each WHO[@MODEL] in `workers`, with the options of a run."""
        from cortexfs.operations.new_tasks import new_tasks

        chosen = RunOptions(**checked_options(options))
        started = new_tasks(name, text, workers, chosen, directory=os.fspath(directory))
        return [cls(str(task)) for task in started]

    @classmethod
    def ls(cls, directory: Folder = ".", *, include_closed: bool = False) -> list["ListedTask"]:
        """Return what `ctx task ls --json` prints in that directory."""
        from cortexfs.operations.task_list import list_tasks

        return list_tasks(project=os.path.realpath(directory), include_closed=include_closed)

    def show(self) -> "TaskDetails":
        from cortexfs.operations.task_details import details

        return details(self._id)

    def wait(self, timeout: float | None = None) -> "ListedTask":
        """Return its line of `ls`, once it has ended or asks."""
        from cortexfs.operations import tasks

        return tasks.wait([self._id], timeout)[0]

    def answer(self, text: str) -> None:
        from cortexfs.operations import tasks

        tasks.answer(self._id, text)

    def reply(self, text: str, **options: Any) -> None:
        from cortexfs.operations import tasks

        tasks.reply(self._id, text, RunOptions(**checked_options(options)))

    def stop(self) -> None:
        from cortexfs.operations import tasks

        tasks.stop(self._id)

    def diff(self, *, since_reply: bool = False, paths: Sequence[str] = ()) -> "Diff":
        from cortexfs.operations.task_diff import task_diff

        return task_diff(self._id, since_reply=since_reply, paths=paths)

    def path(self) -> str:
        from cortexfs.operations import copies, sessions

        return copies.path(sessions.SessionRef(*self._id))

    def sync(self) -> "Synced":
        from cortexfs.operations import copies, sessions

        return copies.sync(sessions.SessionRef(*self._id))

    def rewind(self, step: int) -> "Rewound":
        from cortexfs.operations.rewind import rewind

        return rewind(self._id, step)

    def take(self, *, branch: str | None = None, fix: bool = False) -> "Taken":
        """Land its work if its check passes. The result's `is_ok` says whether it did."""
        from cortexfs.operations.take import take

        return take(self._id, branch=branch, fix=fix)

    def drop(self) -> None:
        from cortexfs.operations.drop import drop

        drop(self._id)

    def restore(self) -> None:
        from cortexfs.operations.drop import restore

        restore(self._id)
