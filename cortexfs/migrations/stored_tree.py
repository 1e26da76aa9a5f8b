"""Find and rewrite files in the stored tree, for migrations that run as the instance's owner.

In a shared instance that is root, and the files are other users'. So no link is followed, and a
file keeps its owner.
"""

import os
import stat
from contextlib import suppress

from cortexfs.fs.state import STAGING
from cortexfs.host import files
from cortexfs.service.instance import Instance


def find_files(instance: Instance, pattern: str) -> list[str]:
    """Return the regular files that match a pattern below the tree. `*` is any one folder."""
    found = [f"{instance.state}/tree"]
    *folders, name = pattern.split("/")
    for wanted in folders:
        found = [
            entry.path
            for folder in found
            for entry in _entries(folder)
            if wanted in ("*", entry.name) and entry.is_dir(follow_symlinks=False)
        ]
    return [
        entry.path
        for folder in found
        for entry in _entries(folder)
        if entry.name == name and entry.is_file(follow_symlinks=False)
    ]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    # What the instance's owner cannot list, the mount cannot serve either.
    with suppress(FileNotFoundError, PermissionError), os.scandir(folder) as entries:
        return list(entries)
    return []


def rewrite(instance: Instance, path: str, data: bytes, *, like: str = "") -> None:
    """Write a file atomically. It keeps its owner, mode and attributes, or gets those of `like`."""
    like = like or path
    info = os.lstat(like)
    mode, owner = stat.S_IMODE(info.st_mode), (info.st_uid, info.st_gid)
    # The mount empties this folder when it starts, so a kill leaves nothing behind.
    os.makedirs(staging := f"{instance.state}/tree/{STAGING}", exist_ok=True)
    if os.getuid() != 0:
        owner = (-1, -1)
    with files.staged(f"{staging}/file", data, durable=True, mode=0o600, owner=owner) as temporary:
        with suppress(OSError):  # Not every file system has attributes.
            for name in os.listxattr(like):
                os.setxattr(temporary, name, os.getxattr(like, name))
        os.chmod(temporary, mode)
        os.rename(temporary, path)
