"""What identifies a task, and where tasks are stored."""

from typing import NamedTuple

from cortexfs.abi.names import is_name
from cortexfs.abi.paths import within
from cortexfs.abi.session_layout import sessions_folder
from cortexfs.host import files
from cortexfs.inbox.job_folders import top_folder
from cortexfs.service.instance import Instance


class TaskId(NamedTuple):
    """What identifies a task."""

    agent: str
    session: str

    def __str__(self) -> str:
        return f"{self.agent}/{self.session}"

    def folder(self, instance: Instance) -> str:
        return f"{instance.home()}/{sessions_folder(self.agent)}/{self.session}"


def agents_with_tasks(instance: Instance) -> list[str]:
    folders = (f"{instance.home()}/agent", top_folder(instance))
    return sorted({name for top in folders for name in files.visible_names(top) if is_name(name)})


def is_in_project(workspace: str, directory: str) -> bool:
    """Whether `directory` is in a task's workspace, or holds it."""
    return bool(workspace) and (within(directory, workspace) or within(workspace, directory))
