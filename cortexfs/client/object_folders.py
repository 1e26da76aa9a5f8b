"""What a reader needs of objects. It does without the table of control files, which is slow."""

import os

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import check_name, is_name
from cortexfs.service.instance import Instance


def names_in(folder: str) -> list[str]:
    """Return the sorted names of the objects in a folder."""
    try:
        entries = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return sorted(entry[:-2] for entry in entries if entry.endswith(".d") and is_name(entry[:-2]))


def check_agent(instance: Instance, name: str) -> str:
    """Return the name of an agent, or raise the error that says there is none."""
    try:
        os.stat(f"{instance.root}/agent/{check_name(name, 'agent')}.d/")
    except (FileNotFoundError, NotADirectoryError):
        remedy = "list them with: ctx agent ps"
        raise CtxError("ENOENT", f"there is no agent {name}", remedy) from None
    return name


def own_uid(instance: Instance, name: str) -> int | None:
    """Return the uid as which an agent runs, or None if that is its caller's."""
    path = f"{instance.root}/agent/{name}"
    try:
        if not os.stat(f"{path}.d/uid").st_size:
            return None
    except FileNotFoundError:
        return None
    from cortexfs.abi.controls import AgentFile
    from cortexfs.client.objects import Object

    return Object("agent", path).read(AgentFile.uid)
