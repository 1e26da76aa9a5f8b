"""Give a new copy the bases of the old one, and what it takes to undo or finish its applies."""

import filecmp
import hashlib
import os
import stat
from functools import cached_property

import msgspec

from cortexfs.checkpoints.database import APPLY_PREFIX, Change, TreeEntry
from cortexfs.checkpoints.differences import ancestors, edited, in_order, is_folder, same
from cortexfs.checkpoints.scan import entry_at, scan
from cortexfs.copies.changes import CopyChanges, git_folder_of
from cortexfs.copies.ignored import stamp_entry
from cortexfs.copies.real_tree import ignored_roots
from cortexfs.copies.record import BaseMove, CopyDatabase, Entries, MergePlan, UnfinishedApply
from cortexfs.migrations.private_copies.old_copy import OldCopy
from cortexfs.migrations.private_copies.project import Project

# No file equals these. The first is stored, so that a diff shows the change and git marks it.
_UNKNOWN_TEXT = b"CortexFS does not know which version of this file the agent started from.\n"
_UNKNOWN_IGNORED = TreeEntry("ignored", 0, b"unknown")


def _has_same_content(first: str, second: str) -> bool:
    modes = os.lstat(first).st_mode, os.lstat(second).st_mode
    if modes[0] != modes[1]:
        return False
    if stat.S_ISLNK(modes[0]):
        return os.readlink(first) == os.readlink(second)
    return stat.S_ISDIR(modes[0]) or filecmp.cmp(first, second, shallow=False)


class BaseConverter:
    """Converts the bases of one copy, whose folder has the old layer in it already.

    Until then, its base is a checkpoint of the real tree, or is empty if the project is missing.
    """

    def __init__(self, old: OldCopy, project: Project, db: CopyDatabase) -> None:
        self._old, self._project, self._db = old, project, db
        self._started = old.record.started
        old.copy_contents(db)
        self._unknown = TreeEntry("file", 0o644, db.put(_UNKNOWN_TEXT))
        if not project.is_present:
            db.record.base = edited(db, None, self._stand_in_for_project())
        self._roots = set(ignored_roots(db, db.record.base))
        self._roots.update(ignored_roots(db, scan(db, None, ())[0]))
        # That cache has what was ignored under another base than the final one.
        db.db.execute("delete from folders")

    def _stand_in_for_project(self) -> Entries:
        """An overlay lacks the ignore rules, but what it has no base for was ignored."""
        old, bases = self._old, self._old.record.bases
        entries: Entries = {}
        for path, base in bases.items():
            entries[path] = base if not base or base.is_stored else self._unknown
        if not old.is_full:
            for path in old.entries.keys() - bases.keys():
                parent = path.rpartition(b"/")[0]
                if not git_folder_of(path) and (not parent or parent in bases):
                    entries[path] = _UNKNOWN_IGNORED
        return entries

    def _is_ignored(self, path: bytes) -> bool:
        return not self._roots.isdisjoint((path, *ancestors(path)))

    @cached_property
    def _tracked(self) -> set[bytes]:
        return set(self._project.files_of(self._old.record.head))

    def _converted(self, path: bytes, base: TreeEntry | None) -> TreeEntry | None:
        is_ignored = self._is_ignored(path)
        if base and base.kind == "unreadable":
            return _UNKNOWN_IGNORED if is_ignored else self._unknown
        return None if is_ignored and is_folder(base) else base

    def _is_as_in_project(self, path: bytes) -> bool:
        if not (self._old.has(path) and self._project.status(path)):
            return False
        real = f"{self._project.workspace}/{os.fsdecode(path)}"
        try:
            return _has_same_content(self._old.place_of(path), real)
        except OSError:
            return False

    def _is_users_later_file(self, path: bytes) -> bool:
        """Whether the user has put it where the agent never saw it, and so never deleted it."""
        return path not in self._old.entries and self._project.is_born_since(self._started, path)

    def _ignored_base(self, path: bytes) -> TreeEntry | None:
        if self._old.is_untouched(path) or self._is_as_in_project(path):
            return stamp_entry(os.lstat(f"{self._db.copy.tree}/{os.fsdecode(path)}"))
        real = self._project.status(path)
        if not real or stat.S_ISDIR(real.st_mode):
            return None
        if self._project.is_unchanged_since(self._started, path):
            return stamp_entry(real)
        return None if self._is_users_later_file(path) else _UNKNOWN_IGNORED

    def _base_in_full_copy(self, path: bytes) -> TreeEntry | None:
        """A file without a base is the agent's, unless it was ignored or is a nested git's."""
        was_there = git_folder_of(path) or self._project.is_unchanged_since(self._started, path)
        if self._old.is_untouched(path) or (was_there and self._is_as_in_project(path)):
            return entry_at(self._db, path)
        return None

    def _uncaptured_base(self, path: bytes) -> TreeEntry | None:
        """The runtime had ended, or had not looked, since this entry came into the layer."""
        if not self._old.record.covered.isdisjoint(ancestors(path)):
            return None
        real = self._db.entry_in(self._db.record.base, path)
        if not real:
            is_deleted_by_user = self._old.has(path) and path in self._tracked
            return self._unknown if is_deleted_by_user else None
        is_unchanged = self._project.is_unchanged_since(self._started, path)
        if is_folder(real) or is_unchanged or self._is_as_in_project(path):
            return real
        return None if self._is_users_later_file(path) else self._unknown

    def _decided_paths(self) -> set[bytes]:
        """Return the paths, of any side, at which the agent did not see the real tree."""
        old, paths = self._old, {*self._old.entries, *self._old.record.bases}
        hidden = self._roots if old.is_full else filter(old.covers, old.entries)
        for top in hidden:
            if top.partition(b"/")[0] != b".git":
                paths.update(path for path, _ in self._project.walk(top))
        return {p for p in paths if p.partition(b"/")[0] != b".git" and old.decides(p)}

    def _set_bases(self) -> None:
        old, db, stored = self._old, self._db, self._old.record.bases
        # The bases moved before the apply wrote. Now they move when it is finished.
        stored = stored | old.record.applied.get(old.record.unfinished, {})
        source: Entries = {}
        ignored = {} if old.is_full else db.load(db.record.ignored, Entries)
        for path in self._decided_paths():
            if self._is_ignored(path):
                if path in stored:
                    ignored[path] = self._converted(path, stored[path])
                elif not old.has_folder(path):
                    ignored[path] = self._ignored_base(path)
            elif path in stored:
                source[path] = self._converted(path, stored[path])
            elif old.is_full:
                source[path] = self._base_in_full_copy(path)
            elif not git_folder_of(path):
                source[path] = self._uncaptured_base(path)
        if old.is_full:
            # The project's other roots have come after the copy was made.
            had = {p for path, base in ignored.items() if base for p in (path, *ancestors(path))}
            roots = (root for root in self._roots if root in had or old.has(root))
            source |= dict.fromkeys(roots, _UNKNOWN_IGNORED)
        db.record.base = edited(db, None if old.is_full else db.record.base, source)
        db.record.ignored = db.store(ignored)

    def _set_moves(self) -> None:
        """What one apply has made a base is what the next one found, or else the present base."""
        after = dict(self._old.record.bases)
        for run, before in reversed(self._old.record.applied.items()):
            move = self._db.record.moves[run] = BaseMove([], [])
            for path in before:
                sides = (self._converted(path, base) for base in (before[path], after.get(path)))
                part = move.ignored if self._is_ignored(path) else move.files
                part.append(Change(path, *sides))
            after |= before

    def convert(self, unfinished_steps: list[Change]) -> None:
        """Set the bases. Without its steps, an apply that was cut off simply waits again."""
        record, old = self._db.record, self._old.record
        self._set_bases()
        self._set_moves()
        move = record.moves.pop(old.unfinished, None)
        if move and unfinished_steps:
            conflicts = dict.fromkeys(old.marked, "changed here and in the copy")
            taken = in_order(move.files + move.ignored)
            plan = MergePlan(unfinished_steps, taken, conflicts, old.marked)
            record.unfinished = UnfinishedApply(
                old.unfinished, plan, [c.path for c in move.ignored]
            )

    def base_before_applies(self) -> bytes:
        """Return the user's files as the agent found them, to tell those from its commits."""
        db, moves = self._db, self._db.record.moves
        earlier: Entries = {}
        # `moves` has the newest first. The move of an undo starts from the agent's version, unless
        # it has undone an undo.
        for run, move in moves.items():
            for path, before, _ in move.files:
                if run.startswith(APPLY_PREFIX) or not same(before, entry_at(db, path)):
                    earlier[path] = before
        return edited(db, db.record.base, earlier)

    def _changes_in_format_1(self) -> list[Change]:
        old, changes = self._old, []
        for path, base in old.record.bases.items():
            if old.is_untouched(path) or not old.decides(path):
                continue
            entry = entry_at(self._db, path, old.layer) if old.has(path) else None
            if entry:
                set_id = base.mode & ~0o777 if base and is_folder(base) and is_folder(entry) else 0
                entry = entry._replace(mode=entry.mode & 0o777 | set_id)
            if not same(base, entry):
                changes.append(Change(path, base, entry))
        return in_order(changes)

    def is_on_branch(self, found: CopyChanges) -> bool:
        """Whether the copy is still as it was last put on a branch."""
        if not self._old.record.branch:
            return False
        changes = self._changes_in_format_1()
        if not {c.path for c in found.changes if c.has_file} <= {c.path for c in changes}:
            return False
        without_ignored = [change for change in changes if not self._is_ignored(change.path)]
        return any(
            hashlib.sha256(msgspec.msgpack.encode(listed)).digest() == self._old.record.branch
            for listed in (without_ignored, changes)
        )
