"""Work out a copy's summary, and store it."""

import os
import time

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints import patch
from cortexfs.checkpoints.database import Change
from cortexfs.checkpoints.scan import scan
from cortexfs.copies import applying, marks, stored_summary
from cortexfs.copies.changes import CopyChanges, digest, unresolved_conflicts, version_of
from cortexfs.copies.record import peek_at
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.copies.stored_summary import ChangeSummary, Merges, StoredSummary, stamp_at
from cortexfs.host import files
from cortexfs.service.instance import Instance, mounted, running


def _stamps(workspace: str, paths: set[bytes], began: int) -> dict[bytes, str]:
    """A file that changed within a tick of `began`, or later, gets a stamp that never matches."""
    stamps = {}
    for path in paths:
        stamp = stamp_at(full := os.path.join(os.fsencode(workspace), path))
        changed = stamp.partition(" ")[0]
        is_recent = changed.isdigit() and int(changed) > began - files.TICK_NS
        stamps[full] = "" if is_recent else stamp
    return stamps


def _merges(found: CopyChanges, changes: list[Change]) -> tuple[Merges | None, dict[bytes, str]]:
    """Return how an apply would end, and the stamps of the real files that this depends on."""
    began, top, paths = time.time_ns(), found.copy.workspace, {change.path for change in changes}
    stamps = _stamps(top, paths, began)
    if not changes or not os.path.isdir(top):
        return None, stamps
    if paths.intersection(unresolved_conflicts(found.db)) or found.moved_to_ignored(changes):
        return "conflict", stamps
    skipped = [*mounted(), *(folder for other in running() for folder in other[:3])]
    try:
        plan = applying.plan(found.db, found.changes, list(map(str, skipped)))
    except CtxError:  # git is at work there, or is too old. The next look tries again.
        return None, dict.fromkeys(stamps, "")
    renamed = {*plan.conflicts, *(step.path for step in plan.steps if step.has_file)} - paths
    return "conflict" if plan.conflicts else "clean", stamps | _stamps(top, renamed, began)


def _is_waiting(found: CopyChanges, version: str) -> bool:
    if found.db.record.taken == version and not found.waiting_files():
        return False
    try:
        return found.waits()
    except CtxError:  # A repository that git cannot read may have commits.
        return True


def _summary_of(found: CopyChanges, last_change: tuple[int, int], in_use: bool) -> StoredSummary:
    changes, earlier = found.waiting_files(), stored_summary.load(found.copy.folder)
    if earlier and earlier.digest == digest(changes):
        lines = earlier.summary.added, earlier.summary.removed
    else:
        lines, earlier = patch.count_lines(patch.load(found.db, changes)), None
    is_dropped, version = found.copy.is_dropped, found.version
    is_alike = earlier and earlier.summary.merges and not found.db.record.unresolved
    if is_dropped:
        merges, stamps = None, {}
    elif earlier and is_alike and stored_summary.is_real_tree_unchanged(earlier):
        merges, stamps = earlier.summary.merges, earlier.stamps
    else:
        merges, stamps = _merges(found, changes)
    paths = [
        found.copy.prefix + change.path.decode(errors="backslashreplace") for change in changes
    ]
    is_waiting = not is_dropped and _is_waiting(found, version)
    summary = ChangeSummary(paths, len(paths), *lines, merges, is_waiting, version, is_dropped)
    return StoredSummary(summary, last_change, in_use, digest(changes), stamps)


def renew(instance: Instance, copy_id: str) -> ChangeSummary:
    copy = WorkspaceCopy.load(instance, copy_id)
    if marks.is_expired(copy.folder):
        from cortexfs.copies import dropping

        dropping.remove_expired(instance)
        return ChangeSummary(is_dropped=True)
    if not (in_use := marks.is_in_use(copy.folder)):
        marks.clear(copy.folder, marks.UNWATCHED)
    # This is read first, so a change during the look outdates what is stored.
    last_change = marks.last_change(copy.folder)
    stored = peek_at(copy, lambda db: _summary_of(CopyChanges(db), last_change, in_use))
    stored_summary.save(copy.folder, stored)
    return stored.summary


def current_version(instance: Instance, copy_id: str) -> str:
    if not (copy := WorkspaceCopy.load(instance, copy_id)).is_made:
        return ""
    version = peek_at(copy, lambda db: version_of(db, scan(db, None, ())[0]))
    if (stored := stored_summary.load(copy.folder)) and stored.summary.version != version:
        marks.note_change(copy.folder)
    return version
