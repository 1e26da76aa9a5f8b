"""Print what an undo or a rewind has done to files, and what it has left."""

from collections import Counter

from cortexfs.abi.text import one_line
from cortexfs.host.console import say, warn
from cortexfs.operations.results import ChangedPath, Undone, names
from ctxtool.common import patches


def _print_changes(changes: list[ChangedPath]) -> None:
    """An ignored folder gets one line, however many files it has."""
    counts = Counter(c.ignored_root for c in changes if c.ignored_root and c.has_file)
    for change in changes:
        if counts[change.ignored_root] <= 1:
            how = "removed" if change.change == "deleted" else "restored"
            say(f"{how:<9}{one_line(change.path, 4096)}")
    for root, count in counts.items():
        if count > 1:
            say(f"{'undid':<9}{one_line(root, 4096)}/ ({count} ignored files)")


def print_files(result: Undone) -> None:
    _print_changes(result.changes)
    for path in result.conflicts:
        warn(f"left as it is now: {one_line(path)}")
    if result.older:
        warn(f"left, as the run moved them from an ignored place: {names(result.older)}")
    if result.spared:
        warn(f"left, as they changed while the agent was in no tool call: {names(result.spared)}")
    lost = {change.path for change in result.lost}
    if others := [change.path for change in result.uncovered if change.path not in lost]:
        warn(f"left, as checkpoints do not store them: {names(others, 120)}")
    if result.unlisted:
        warn(f"not checked, as these ignored folders have too many files: {names(result.unlisted)}")
    patches.warn_lost(result.lost)
