"""The processes that copy a workspace's tracked files into a new copy, while it is being scanned.

What they copy is only a guess: `folder` keeps a file if its stamp is the one that the scan has
seen, and replaces or removes it otherwise. `helper_processes` starts them.
"""

import itertools
import marshal
import os
import sys
from contextlib import suppress

from cortexfs.host.files import open_folder
from cortexfs.host.tree_copy import GONE, copy_file

# By each folder's path, which is empty or ends in a slash: the stamps that its files had once they
# were copied, and None for its subfolders.
Copied = dict[bytes, dict[bytes, tuple[int, int, int] | None]]

# An agent may have written git's index.
_NO_NAMES = frozenset((b"", b".", b"..", b".git"))


def _copy_folder(tops: tuple[int, int], folder: bytes, names: list[bytes], copied: Copied) -> None:
    parts = folder.split(b"/")[:-1]
    if not _NO_NAMES.isdisjoint(parts):
        return

    def create(parent: int, index: int) -> None:
        above = b"".join(part + b"/" for part in parts[:index])
        copied.setdefault(above, {})[parts[index]] = None
        os.mkdir(parts[index], 0o700, dir_fd=parent)

    way = list(map(os.fsdecode, parts))
    with open_folder(tops[0], *way) as source, open_folder(tops[1], *way, create=create) as target:
        stamps = copied.setdefault(folder, {})
        for name in names:
            with suppress(FileExistsError):  # A conflict lists a path several times.
                if name not in _NO_NAMES and (info := copy_file(source, target, name)):
                    stamps[name] = info.st_ctime_ns, info.st_mtime_ns, info.st_size


def main() -> None:
    parent, (workspace, tree, listed) = marshal.loads(sys.stdin.buffer.read())
    paths = (path.rpartition(b"/") for path in listed)
    copied: Copied = {}
    tops = os.open(workspace, os.O_PATH), os.open(tree, os.O_PATH)
    for folder, rows in itertools.groupby(paths, lambda row: row[0] + row[1]):
        if os.getppid() != parent:
            sys.exit(1)
        try:
            _copy_folder(tops, folder, [row[2] for row in rows], copied)
        except OSError as error:
            if error.errno not in GONE:
                sys.exit(1)
    sys.stdout.buffer.write(marshal.dumps(copied))
