"""Name what a copy holds that neither its diff shows nor an apply takes."""

import os

from cortexfs.copies.changes import CopyChanges
from cortexfs.copies.reverts import reverted_work
from cortexfs.operations.results import LeftInCopy, decoded


def left_in_copy(found: CopyChanges, *, with_ignored: bool = True) -> LeftInCopy:
    ignored = found.ignored_names(with_caches=True) if with_ignored else []
    reverted = list(map(os.fsdecode, reverted_work(found.db, found.changes)))
    return LeftInCopy(ignored, decoded(found.refused), found.waiting_commits(), reverted)
