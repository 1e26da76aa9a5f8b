"""What has changed below each memory folder, so that its index need not walk the mount.

A reader asks the folder for the unlisted attribute `user.cortexfs.changes.CURSOR`. The answer is
a new cursor and then paths, each ended by NUL. A path may be a file, a folder or gone; the empty
one stands for everything, after a restart or an overflow.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from cachetools import LRUCache

from cortexfs.abi.limits import KIB
from cortexfs.fs.nodes import Credentials, Node, Nodes, fail
from cortexfs.host.files import open_folder

ATTRIBUTE = "user.cortexfs.changes."
MAX_PATHS = 4096
_MAX_FOLDERS = 256
# An attribute holds 64 KiB. The cursor of a shorter answer leads to the rest.
_ANSWER_BYTES = 56 * KIB
_LONGEST_PATH = 4 * KIB


@dataclass
class _Journal:
    epoch: str = field(default_factory=lambda: os.urandom(8).hex())
    generation: int = 0
    forgotten: int = 0
    """The generation of the newest change that was dropped."""
    paths: dict[str, int] = field(default_factory=dict)
    """Oldest first, each with the generation of its last change."""

    def add(self, path: str) -> None:
        path = path if len(os.fsencode(path)) <= _LONGEST_PATH else ""
        self.generation += 1
        self.paths.pop(path, None)
        self.paths[path] = self.generation
        if len(self.paths) > MAX_PATHS:
            self.forgotten = self.paths.pop(next(iter(self.paths)))

    def since(self, cursor: str) -> list[tuple[str, int]]:
        epoch, _, number = cursor.partition("-")
        if epoch != self.epoch or not number.isdecimal() or int(number) < self.forgotten:
            return [("", self.generation)]
        seen = int(number)
        return [change for change in self.paths.items() if change[1] > seen]


def _paths(node: Node) -> Iterator[str]:
    for parent, name in node.links:
        with suppress(FileNotFoundError):
            yield f"{parent.path}/{name}"


class ChangeLog:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        # By home/UID or shared/SPACE. One begins when it is first asked for.
        self._journals: LRUCache[tuple[str, ...], _Journal] = LRUCache(_MAX_FOLDERS)

    def note(self, node: Node, name: str = "") -> None:
        """`node` changed or, with a name, that entry of it did."""
        if not self._journals:
            return
        for path in _paths(node):
            parts = (f"{path}/{name}" if name else path).split("/", 3)
            if journal := self._journals.get(tuple(parts[:2])):
                # A file with hard links may have names that the kernel has not told us of.
                if len(parts) == 2 or node.backing:
                    journal.add("")
                if parts[2:3] == ["memory"]:
                    journal.add("".join(parts[3:]))

    def read(self, node: Node, cursor: str, caller: Credentials) -> bytes:
        """The kernel has checked that the caller may read `node`."""
        parts = node.path.split("/")
        if parts[0] not in ("home", "shared") or parts[2:] != ["memory"]:
            raise fail(errno.ENODATA)
        journal = self._journals.setdefault(tuple(parts[:2]), _Journal())
        reached, answer = journal.generation, bytearray()
        for path, generation in journal.since(cursor):
            answer += os.fsencode(self._visible(node, path, caller)) + b"\0"
            if len(answer) > _ANSWER_BYTES:
                reached = generation
                break
        return f"{journal.epoch}-{reached}\0".encode() + answer

    def _visible(self, top: Node, path: str, caller: Credentials) -> str:
        """`path`, cut at the first folder that the caller could not list."""
        if caller.uid in (0, os.getuid()):
            return path
        identity, names = caller.identity(), path.split("/")
        for depth in range(len(names)):
            try:
                with open_folder(self._nodes.folder(top), *names[:depth]) as folder:
                    found = os.fstat(folder)
            except OSError:
                return "/".join(names[:depth])
            if not identity.may(found, 5):
                return "/".join(names[:depth])
        return path
