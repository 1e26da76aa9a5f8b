"""What waits in a copy, at a cost that suits a list of many.

The answer is kept in a file, which each checkpoint of the copy and each start or end of a sandbox
outdates. While it holds, this loads no database, runs no git and scans nothing.
"""

import os
from collections.abc import Callable

from cortexfs.abi.names import check_name
from cortexfs.copies import marks, stored_summary
from cortexfs.copies.stored_summary import ChangeSummary as ChangeSummary
from cortexfs.copies.stored_summary import StoredSummary
from cortexfs.service.instance import Instance


def _folder(instance: Instance, copy_id: str) -> str:
    return f"{instance.private()}/copies/{check_name(copy_id, 'copy')}"


def _holds(folder: str, stored: StoredSummary) -> bool:
    if stored.last_change != marks.last_change(folder):
        return False
    if stored.summary.is_dropped:
        return not marks.is_expired(folder)
    if marks.has(folder, marks.HANDED_OUT):
        return False
    if stored.was_in_use and (marks.has(folder, marks.UNWATCHED) or not marks.is_in_use(folder)):
        return False
    return stored_summary.is_real_tree_unchanged(stored)


def summarize(instance: Instance, copy_id: str) -> ChangeSummary:
    """Return what waits in a copy and its companions: during a run, as of its last step or later.

    It takes no lock that a run needs. A copy that is gone, or has no files yet, has nothing.
    """
    own = _summarize_one(instance, copy_id)
    if not (endings := marks.companions(_folder(instance, copy_id))):
        return own
    parts = [own, *(_summarize_one(instance, copy_id + ending) for ending in endings)]
    merges = {part.merges for part in parts if not own.is_dropped}
    return ChangeSummary(
        paths := [path for part in parts for path in part.paths],
        len(paths),
        sum(part.added for part in parts),
        sum(part.removed for part in parts),
        "conflict" if "conflict" in merges else next(filter(None, merges), None),
        not own.is_dropped and any(part.is_waiting for part in parts),
        "".join(part.version for part in parts),
        own.is_dropped,
    )


def _summarize_one(instance: Instance, copy_id: str) -> ChangeSummary:
    folder = _folder(instance, copy_id)
    try:
        if (stored := stored_summary.load(folder)) and _holds(folder, stored):
            return stored.summary
    except FileNotFoundError:
        return ChangeSummary()
    if not os.path.exists(f"{folder}/checkpoints.db"):
        return ChangeSummary(is_dropped=marks.has(folder, marks.DROPPED))
    from cortexfs.copies import summarizing  # It loads SQLite.

    return summarizing.renew(instance, copy_id)


def kept_description(instance: Instance, copy_id: str, describe: Callable[[], str]) -> str:
    """Return what `describe` says of a copy. It is kept for as long as the summary holds."""
    folder = _folder(instance, copy_id)
    if marks.companions(folder) or marks.has(folder, marks.HANDED_OUT):
        return describe()
    _summarize_one(instance, copy_id)  # This renews it if need be.
    if not (stored := stored_summary.load(folder)) or not _holds(folder, stored):
        return describe()
    if stored.description is not None:
        return stored.description
    stored_summary.save(folder, stored._replace(description=(description := describe())))
    return description


def current_version(instance: Instance, copy_id: str) -> str:
    """Return the `version` of the copy's files as they are now. This scans them, and blocks."""
    from cortexfs.copies import summarizing

    ids = (copy_id + ending for ending in ("", *marks.companions(_folder(instance, copy_id))))
    made = (one for one in ids if os.path.exists(f"{_folder(instance, one)}/copy.json"))
    return "".join(summarizing.current_version(instance, one) for one in made)


def note_shell(instance: Instance, copy_id: str) -> None:
    """Have the copy scanned for as long as its sandbox lives, since the user can type in that."""
    marks.add(_folder(instance, copy_id), marks.UNWATCHED)
