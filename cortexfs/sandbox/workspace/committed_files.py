"""What a repository's index has of a file, which an agent can read through git in any case.

An agent may have written the index. So a path being listed proves nothing: the content must match,
and nobody can forge that without knowing the content.
"""

import hashlib
import os
from collections.abc import Sequence

from cortexfs.abi.paths import within
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import files, git


class CommittedFiles:
    """Compares files with the index. It asks git once for each folder."""

    def __init__(self, copies: Sequence[WorkspaceCopy] = ()) -> None:
        self._copies = copies
        self._listings: dict[str, tuple[dict[str, str], dict[str, str]]] = {}

    def _list(self, folder: str) -> tuple[dict[str, str], dict[str, str]]:
        """Return the object of each tracked file by its name, and the variables that git needed."""
        choices: list[dict[str, str]] = [{}]
        for copy in self._copies:
            if copy.git_at and within(folder, copy.tree):
                choices.insert(0, {"GIT_DIR": copy.git, "GIT_WORK_TREE": copy.tree})
        for variables in choices:
            if listing := git.query(folder, "ls-files", "-z", "--stage", variables=variables):
                rows = (row.partition("\t") for row in os.fsdecode(listing).split("\0")[:-1])
                return {
                    name: head.split()[1] for head, _, name in rows if "/" not in name
                }, variables
        return {}, {}

    def text(self, path: str) -> str:
        """Return the version of a file that is in the index, or "" if it has none."""
        folder, name = os.path.split(path)
        if folder not in self._listings:
            self._listings[folder] = self._list(folder)
        objects, variables = self._listings[folder]
        if not (object_id := objects.get(name)):
            return ""
        data = files.read(path) or b""
        digest = hashlib.sha1 if len(object_id) == 40 else hashlib.sha256
        if digest(b"blob %d\0%s" % (len(data), data)).hexdigest() != object_id:
            size = git.query(folder, "cat-file", "-s", object_id, variables=variables)
            if not size or int(size) > files.MAX_BYTES:
                return ""
            data = git.query(folder, "cat-file", "blob", object_id, variables=variables) or b""
        return os.fsdecode(data).replace("\0", "")
