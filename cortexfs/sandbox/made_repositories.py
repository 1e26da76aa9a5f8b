"""The repositories that agents have made below a workspace, which must not take its place.

`hide` lines are relative to the workspace, so an agent that could move it could unmask files.
"""

import hashlib
import os
from contextlib import suppress

from cortexfs.host import files
from cortexfs.service.instance import Instance


def _record(instance: Instance, work_tree: str) -> str:
    name = hashlib.sha256(os.fsencode(work_tree)).hexdigest()[:32]
    return f"{instance.private()}/made-repositories/{name}"


def _inode(work_tree: str) -> str:
    with suppress(OSError):
        return str(os.lstat(f"{work_tree}/.git").st_ino)
    return ""


def add(instance: Instance, work_tree: str) -> None:
    """Remember a repository. One in a private copy is not at `work_tree` until its apply."""
    record = _record(instance, work_tree)
    os.makedirs(os.path.dirname(record), 0o700, exist_ok=True)
    files.replace(record, _inode(work_tree).encode(), durable=False)


def has(instance: Instance, work_tree: str) -> bool:
    with suppress(OSError), open(_record(instance, work_tree)) as file:
        return file.read() in ("", _inode(work_tree))
    return False
