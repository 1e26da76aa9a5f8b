"""Compare two checkpoints."""

from collections.abc import Iterator

from cortexfs.checkpoints.database import Change, CheckpointDatabase, TreeEntry


def is_folder(entry: TreeEntry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def same(first: TreeEntry | None, second: TreeEntry | None) -> bool:
    """Whether two entries are equal. Folders compare by mode; their contents are other changes."""
    if first and second and is_folder(first) and is_folder(second):
        return first.mode == second.mode
    return first == second


def between(
    db: CheckpointDatabase, old: bytes | None, new: bytes | None, at: bytes = b""
) -> Iterator[Change]:
    """Yield the changes between two trees, each folder before its contents."""
    if old == new:
        return
    before, after = (db.tree(digest) if digest else {} for digest in (old, new))
    for name in sorted(before.keys() | after.keys()):
        pair = before.get(name), after.get(name)
        if not same(*pair):
            yield Change(at + name, *pair)
        if all(entry is None or entry.kind != "unreadable" for entry in pair):
            inner = [entry.hash if entry and is_folder(entry) else None for entry in pair]
            yield from between(db, inner[0], inner[1], at + name + b"/")
