"""A copy that no session has, in which a merge is tried and checked before it is written."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cortexfs.checkpoints.database import Change, CheckpointDatabase
from cortexfs.checkpoints.scan import entry_at
from cortexfs.checkpoints.writer import Writer
from cortexfs.copies import making, snapshots, store
from cortexfs.copies.changes import CopyChanges
from cortexfs.copies.ignored import is_cache
from cortexfs.copies.record import CopyDatabase
from cortexfs.copies.store import StartingCommit, WorkspaceCopy
from cortexfs.host import files
from cortexfs.host.tree_copy import FOLDER
from cortexfs.host.trees import remove_tree
from cortexfs.service.instance import Instance

_PREFIX = "temp-trial-"


def remove_abandoned(instance: Instance) -> None:
    """Remove those of killed commands. Each live one shares a lock on the folder of copies."""
    top = store.copies_folder(instance)
    with suppress(BlockingIOError, FileNotFoundError), files.closing_fd(os.open(top, FOLDER)) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        making.remove_quietly(store.copies_in(top, _PREFIX))


@contextmanager
def trial_for(
    instance: Instance, copy: WorkspaceCopy, start: StartingCommit | None
) -> Iterator[WorkspaceCopy]:
    """Yield a copy of the same workspace, with no files yet. It is removed afterwards."""
    remove_abandoned(instance)
    top = store.copies_folder(instance)
    trial = WorkspaceCopy(copy.workspace, copy.agent, copy.session, copy.is_flat, start)
    trial.folder = f"{top}/{_PREFIX}{store.new_id(copy.agent)}"
    with files.closing_fd(os.open(top, FOLDER)) as fd:
        fcntl.flock(fd, fcntl.LOCK_SH)
        try:
            trial.save()
            yield trial
        finally:
            making.remove_quietly([trial])


def write_steps(
    source: CheckpointDatabase, steps: list[Change], target: CopyDatabase, large_files: str
) -> list[bytes]:
    """Write into a new copy the steps that were planned for the real tree. Returns what failed.

    Large files come from the tree `large_files`.
    """
    for _, _, new in steps:
        if new and new.kind in ("file", "link") and not target.has(new.hash):
            target.put(source.get(new.hash))
    # A copy has no set-id bits, so its entries can differ from the real ones.
    own = [step._replace(old=entry_at(target, step.path)) for step in steps]
    return [step.path for step in Writer(target, source=large_files).write(own)]


def bring_packages(found: CopyChanges, trial: WorkspaceCopy) -> None:
    """Give a trial the package folders that the agent has changed, since its work may need them."""
    copy = found.copy
    with snapshots.taking(trial):
        for root in found.ignored.changed_roots(with_caches=True):
            source, target = (f"{c.tree}/{os.fsdecode(root)}" for c in (copy, trial))
            has_place = files.is_folder(os.path.dirname(target))
            if has_place and files.is_folder(source) and is_cache(copy, root):
                remove_tree(target)
                making.clone_folder(source, target)
                trial.shared = [shared for shared in trial.shared if shared.path != root]
                trial.shared += [shared for shared in copy.shared if shared.path == root]
        trial.save()
