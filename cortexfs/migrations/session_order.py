"""Sort each index of sessions by the times of the sessions' folders, newest first.

In format 1, a session that was only opened could go to the top and keep its old time. A report
stops reading the index at the first session that is too old, so it would miss those below.
"""

import os
import sys

from cortexfs.abi.names import is_name
from cortexfs.migrations import stored_tree
from cortexfs.service.instance import Instance

_INDEXES = (
    "home/*/agent/*/session/index/list",
    "home/*/chat/session/index/list",
    "shared/*/agent/*/session/index/list",
    "shared/*/chat/session/index/list",
)


def _sort(instance: Instance, index: str) -> None:
    with open(index, "rb") as file:
        data = file.read()
    folder = index.removesuffix("/index/list")
    times = {}
    for name in filter(is_name, data.decode(errors="replace").split()):
        if os.path.lexists(session := f"{folder}/{name}"):
            times[name] = os.lstat(session).st_mtime_ns
    names = sorted(times, key=times.__getitem__, reverse=True)
    if (ordered := "".join(f"{name}\n" for name in names).encode()) != data:
        stored_tree.rewrite(instance, index, ordered)


def migrate(instance: Instance) -> None:
    for pattern in _INDEXES:
        for index in stored_tree.find_files(instance, pattern):
            try:
                _sort(instance, index)
            except PermissionError:
                print(f"{index} cannot be changed, and stays unsorted", file=sys.stderr)
