"""The files that hidden links have led to. An agent can remove a link, so they are remembered.

A `hide` pattern that contains a slash is relative to the workspace, and the targets of removed
links are remembered by the workspace's path.
"""

import hashlib
import os
from contextlib import suppress

from cortexfs.host import files
from cortexfs.service.instance import Instance

_MAX_TARGETS = 1000


def parse(data: bytes) -> dict[str, str]:
    """Return each link by its target. A record is the two relative paths, each ended by a NUL."""
    fields = os.fsdecode(data).split("\0")[:-1]
    return dict(zip(fields[::2], fields[1::2], strict=False))


class LinkTargets:
    """The targets in one folder. A workspace shares them with its private copies."""

    def __init__(self, instance: Instance, root: str) -> None:
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
        self._file = f"{instance.private()}/link-targets/{name}"
        self.links: dict[str, str] = {}
        with suppress(FileNotFoundError), open(self._file, "rb") as file:
            self.links = parse(file.read(files.MAX_BYTES))

    def add(self, target: str, link: str) -> None:
        if self.links.get(target) == link or len(self.links) >= _MAX_TARGETS:
            return
        if target in self.links and link < self.links[target]:  # Two links must not take turns.
            return
        self.links[target] = link
        os.makedirs(os.path.dirname(self._file), 0o700, exist_ok=True)
        with open(self._file, "ab", buffering=0) as file:
            file.write(os.fsencode(f"{target}\0{link}\0"))
