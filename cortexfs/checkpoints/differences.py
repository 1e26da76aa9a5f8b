"""Compare two checkpoints, and make one from another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from cortexfs.checkpoints.database import Change, CheckpointDatabase, TreeEntry


def is_folder(entry: TreeEntry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def same(first: TreeEntry | None, second: TreeEntry | None) -> bool:
    """Whether two entries are equal. Folders compare by mode; their contents are other changes."""
    if first and second and is_folder(first) and is_folder(second):
        return first.mode == second.mode
    return first == second


def in_order(changes: Iterable[Change]) -> list[Change]:
    """Sort changes so that each folder comes before its contents."""
    return sorted(changes, key=lambda change: change.path.split(b"/"))


def ancestors(path: bytes) -> Iterator[bytes]:
    """Yield the folders above a path, the nearest first, without the top."""
    while path := path.rpartition(b"/")[0]:
        yield path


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


def edited(
    db: CheckpointDatabase, tree: bytes | None, entries: dict[bytes, TreeEntry | None]
) -> bytes:
    """Return the hash of a tree in which these paths have these entries.

    The folders above them are made. A folder that is to go stays while a file is left in it.
    """
    result = dict(db.tree(tree)) if tree else {}
    own = {path: entry for path, entry in entries.items() if b"/" not in path}
    below: dict[bytes, dict[bytes, TreeEntry | None]] = defaultdict(dict)
    for path in entries.keys() - own.keys():
        name, _, rest = path.partition(b"/")
        below[name][rest] = entries[path]
    for name in own.keys() | below.keys():
        old = result.pop(name, None)
        new = own.get(name, old)
        if new and not is_folder(new) and (name in own or not any(below[name].values())):
            result[name] = new
            continue
        inner = edited(db, old.hash if old and is_folder(old) else None, below[name])
        has_files = any(entry.kind != "ignored" for entry in db.tree(inner).values())
        if new and is_folder(new):
            result[name] = new._replace(hash=inner)
        elif has_files or any(below[name].values()):
            result[name] = TreeEntry("folder", 0o755, inner)
    return db.put_tree(result)
