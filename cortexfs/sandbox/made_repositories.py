"""The repositories that agents have made below a workspace, which must not take its place.

`hide` lines are relative to the workspace, so an agent that could move it could unmask files.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from cortexfs.service.instance import Instance


def _record(instance: Instance, work_tree: str) -> Path:
    name = hashlib.sha256(os.fsencode(work_tree)).hexdigest()[:32]
    return Path(instance.private(), "made-repositories", name)


def _inode(work_tree: str) -> str:
    with suppress(OSError):
        return str(os.lstat(f"{work_tree}/.git").st_ino)
    return ""


def add(instance: Instance, work_tree: str) -> None:
    """Remember a repository. One in a private copy is not at `work_tree` until its apply."""
    record = _record(instance, work_tree)
    record.parent.mkdir(0o700, parents=True, exist_ok=True)
    record.write_text(_inode(work_tree))


def has(instance: Instance, work_tree: str) -> bool:
    with suppress(OSError):
        return _record(instance, work_tree).read_text() in ("", _inode(work_tree))
    return False
