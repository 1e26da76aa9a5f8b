"""Start the processes of `early_copy`, and collect what they have copied."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from cortexfs.abi.paths import within
from cortexfs.checkpoints.folder_cache import is_settled
from cortexfs.copies import early_copy
from cortexfs.copies.early_copy import Copied
from cortexfs.copies.git_directory import UsersGit
from cortexfs.copies.helper_processes import HelperProcesses, core_count
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import git
from cortexfs.host.trees import remove_tree

# An index of this size has about a thousand files. Fewer are copied before a process has started.
_MIN_INDEX_BYTES = 80_000


class EarlyCopiers(HelperProcesses):
    """The processes for one new copy."""

    def __init__(self, copy: WorkspaceCopy) -> None:
        super().__init__()
        self._copy = copy
        self._started = time.time_ns()

    def begin(self, users: UsersGit, skipped: Collection[str]) -> None:
        """Start them, if the workspace is large enough and there is a core for them."""
        top, count = self._copy.workspace, core_count()
        if count < 2 or any(within(folder, top) for folder in skipped):
            return
        with suppress(OSError):
            if os.path.getsize(f"{users.own}/index") < _MIN_INDEX_BYTES:
                return
            paths = (git.query(top, "ls-files", "-z") or b"").split(b"\0")
            size = len(paths) // count + 1
            for first in range(0, len(paths), size):
                self.start(early_copy.__name__, (top, self._copy.tree, paths[first : first + size]))

    def copied(self, pause: Callable[[], None]) -> Copied:
        """Wait for them. A stamp that was too recent to trust is changed to match no file."""
        if (answers := self.wait(pause)) is None:
            for entry in set(os.listdir(self._copy.tree)) - {".git"}:
                remove_tree(f"{self._copy.tree}/{entry}")
            return {}
        copied: Copied = {}
        for answer in answers:
            for folder, stamps in answer.items():
                copied.setdefault(folder, {}).update(stamps)
        for stamps in copied.values():
            for name, stamp in stamps.items():
                if stamp and not is_settled(stamp, self._started):
                    stamps[name] = -1, -1, -1
        return copied
