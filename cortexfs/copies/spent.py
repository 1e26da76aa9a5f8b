"""Remove the files of a copy that holds nothing of its own. Its next run gets a new one."""

import time

from cortexfs.copies import marks, snapshots
from cortexfs.copies.changes import CopyChanges
from cortexfs.copies.record import CopyDatabase, look_at
from cortexfs.copies.store import WorkspaceCopy


def _has_work(db: CopyDatabase) -> bool:
    """Work on a branch counts too: a reply must go on from it, and the real tree lacks it."""
    found = CopyChanges(db)
    return any(change.has_file for change in found.changes) or found.waits()


def remove_if_spent(copy: WorkspaceCopy) -> bool:
    """Remove a copy's files if they have not changed for a week, and the real tree has had all."""
    is_recent = marks.last_change(copy.folder)[1] / 1e9 > time.time() - marks.KEPT_SECONDS
    if is_recent or copy.is_dropped or copy.start or marks.is_in_use(copy.folder):
        return False
    with copy.unused():
        has_work = look_at(copy, _has_work)
        if has_work or copy.companions():
            return False
        copy.remove_files()
        snapshots.remove_unused(copy)
    return True
