"""Compare two checkpoints, and format the differences as a patch."""

import difflib
import os
from collections.abc import Iterator
from typing import NamedTuple

from cortexfs.checkpoints.database import CheckpointDatabase, TreeEntry

# difflib is quadratic at worst.
_MAX_DIFFED_LINES = 20_000
_REASONS = {"ignored": "ignored by git", "large": "too large", "unreadable": "unreadable"}


class Change(NamedTuple):
    """One path's entries in two checkpoints. An entry is None where the path does not exist."""

    path: bytes
    old: TreeEntry | None
    new: TreeEntry | None

    @property
    def name(self) -> str:
        return os.fsdecode(self.path)

    @property
    def how(self) -> str:
        return "added" if not self.old else "deleted" if not self.new else "changed"

    @property
    def uncovered(self) -> str:
        """The reason why the change cannot be undone, or "" if it can."""
        entry = self.old or self.new
        return _REASONS.get(entry.kind, "") if entry else ""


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


def _git_mode(entry: TreeEntry) -> str:
    return "120000" if entry.kind == "link" else f"10{entry.mode:04o}"


def _lines(data: bytes) -> list[bytes]:
    *whole, rest = data.split(b"\n")
    lines = [line + b"\n" for line in whole]
    return [*lines, rest + b"\n\\ No newline at end of file\n"] if rest else lines


def _quoted(path: bytes) -> bytes:
    """Quote a name as git does, if it would otherwise break the patch."""
    special = {byte for byte in path if byte < 32 or byte in b'"\\'}
    body = b"".join(b"\\%03o" % byte if byte in special else bytes([byte]) for byte in path)
    return b'"%s"' % body if special else path


def patch(db: CheckpointDatabase, change: Change) -> bytes:
    """Return a change in git's patch format, or b"" for a folder or for unstored content."""
    if any(entry and not entry.is_stored for entry in (change.old, change.new)):
        return b""
    old, new = (None if is_folder(entry) else entry for entry in (change.old, change.new))
    if old and new and old.kind != new.kind:
        return patch(db, change._replace(new=None)) + patch(db, change._replace(old=None))
    if not old and not new:
        return b""
    left, right = _quoted(b"a/" + change.path), _quoted(b"b/" + change.path)
    head = b"diff --git %s %s\n" % (left, right)
    if old and new and old.mode != new.mode:
        head += f"old mode {_git_mode(old)}\nnew mode {_git_mode(new)}\n".encode()
    elif entry := (None if old and new else old or new):
        head += f"{'deleted' if old else 'new'} file mode {_git_mode(entry)}\n".encode()
    left, right = left if old else b"/dev/null", right if new else b"/dev/null"
    data = [db.get(entry.hash) if entry else b"" for entry in (old, new)]
    if data[0] == data[1]:
        return head
    if any(b"\0" in side[:8000] or side.count(b"\n") > _MAX_DIFFED_LINES for side in data):
        return head + b"Binary files %s and %s differ\n" % (left, right)
    lines = difflib.diff_bytes(difflib.unified_diff, _lines(data[0]), _lines(data[1]), left, right)
    return head + b"".join(lines)
