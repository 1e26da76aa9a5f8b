"""Tell which of a run's changes are of files that git ignores, and which have lost something.

The diff and a run's count of files leave ignored files out, and `diff` names their folders in one
line. The ignore rules are those from before the run's first write, and those of a folder that the
run has made, such as `.ruff_cache`. They also apply in a folder that is not a repository.
"""

import msgspec

from cortexfs.abi import ignore
from cortexfs.abi.text import decode
from cortexfs.checkpoints.database import Change, CheckpointDatabase
from cortexfs.checkpoints.differences import ancestors, is_folder
from cortexfs.checkpoints.ignore_rules import Rules
from cortexfs.checkpoints.rebuilt import comes_back_unasked, is_rebuilt


def stored_rules(db: CheckpointDatabase, rules: bytes) -> Rules:
    return msgspec.msgpack.decode(db.get(rules), type=Rules)


def _rules_of_new_folders(db: CheckpointDatabase, changes: list[Change]) -> dict[bytes, str]:
    """Return the .gitignore of each folder that the run has made, such as a `.ruff_cache`.

    A rule that it adds to an older folder does not count, as it could hide a change to the source.
    """
    made = {path for path, old, new in changes if not old and is_folder(new)}
    texts = {}
    for path, _, new in changes:
        folder, _, name = path.rpartition(b"/")
        if name == b".gitignore" and folder in made and new and new.kind == "file":
            texts[folder] = decode(db.get(new.hash))
    return texts


def ignored_roots(
    db: CheckpointDatabase, rules: bytes, changes: list[Change]
) -> dict[bytes, bytes]:
    """Return, for each changed path that git ignores, the topmost ignored path at or above it."""
    by_folder = stored_rules(db, rules).stored
    stored = {folder + name for folder, names in by_folder.items() for name in names}
    texts = _rules_of_new_folders(db, changes)
    roots = {}
    for path, old, new in changes:
        way = [*reversed(list(ancestors(path))), path]
        ruled = [folder for folder in way[:-1] if folder in texts]
        layers = tuple((folder + b"/", texts[folder]) for folder in ruled)
        if root := next((above for above in way if above in stored), b""):
            roots[path] = root
        elif layers and ignore.is_ignored(layers, path + b"/" if is_folder(new) else path):
            roots[path] = ruled[0]
        elif any(entry and entry.kind == "ignored" for entry in (old, new)):
            roots[path] = path
    for folder in texts:
        if roots.get(folder + b"/.gitignore") == folder:
            roots[folder] = folder
    return roots


def is_loss(db: CheckpointDatabase, change: Change) -> bool:
    """Whether content is gone that was not stored. That a cache has changed is routine."""
    path, old, new = change
    if not old or db.covers(change):
        return False
    if old.kind == "unreadable":
        return not new
    if old.kind == "large":
        return not new or new.hash != old.hash
    if not new:
        return not comes_back_unasked(path)
    return new.hash != old.hash and not is_rebuilt([db.workspace], path)
