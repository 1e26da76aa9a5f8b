"""Applying a copy's changes to the real tree.

Every conflict is found before anything is written. The steps are then stored in the workspace's
checkpoints, as a run of their own. So undo takes an apply back, and one that was cut off is
finished from the stored steps.
"""

import math
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from cortexfs.checkpoints import undo
from cortexfs.checkpoints.changes import is_folder, same
from cortexfs.checkpoints.database import (
    APPLY_PREFIX,
    Change,
    CheckpointDatabase,
    Interval,
    TreeEntry,
)
from cortexfs.checkpoints.rules import Rules
from cortexfs.checkpoints.scan import entry_at
from cortexfs.checkpoints.writer import Writer
from cortexfs.copies.changes import CopyChanges, open_record
from cortexfs.copies.merge import merge_text
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import files

BOTH_CHANGED = "changed here and in the copy"


@dataclass
class ApplyPlan:
    """What an apply would do."""

    steps: list[Change] = field(default_factory=list)
    """Each step changes the real tree's entry into the wanted one."""
    taken: list[Change] = field(default_factory=list)
    """The copy's changes that are in the real tree once the steps are done."""
    conflicts: dict[bytes, str] = field(default_factory=dict)
    """The paths that cannot be merged, with the reason."""
    marked: list[bytes] = field(default_factory=list)
    """Those of the conflicts for which a step writes conflict markers."""


class _Planner:
    """Compares the changes of one copy with the real tree."""

    def __init__(self, source: CopyChanges, target: CheckpointDatabase) -> None:
        self._source, self._target = source.db, target
        self._folders: set[bytes] = {b""}
        self.plan = ApplyPlan()

    def _add(self, path: bytes, current: TreeEntry | None, wanted: TreeEntry | None) -> None:
        self.plan.steps.append(Change(path, current, wanted))
        if is_folder(wanted):
            self._folders.add(path)

    def _make_room(self, path: bytes) -> bool:
        """Plan the folders above `path` that the real tree lacks. False if a file is in the way."""
        if (parent := path.rpartition(b"/")[0]) not in self._folders:
            if not self._make_room(parent):
                return False
            if not (entry := entry_at(self._target, parent)):
                self._add(parent, None, TreeEntry("folder", 0o755, b""))
            elif is_folder(entry):
                self._folders.add(parent)
        return parent in self._folders

    def _merge(self, change: Change, current: TreeEntry | None) -> str:
        """Plan the merge of a file that both sides have changed. Returns why it conflicts."""
        path, base, new = change
        if not (current and new):
            return (
                "deleted here, changed in the copy" if new else "changed here, deleted in the copy"
            )
        if current.kind != "file" or new.kind != "file":
            return BOTH_CHANGED
        base = base if base and base.kind == "file" else None
        mode = new.mode if base and base.mode != new.mode else current.mode & 0o777
        sides = self._target.get(current.hash), self._source.get(new.hash)
        old = self._source.get(base.hash) if base else b""
        if sides[1] in (old, sides[0]) or sides[0] == old:
            text, is_clean = sides[sides[0] == old], True
        elif merged := merge_text(old, *sides):
            text, is_clean = merged
        else:
            return f"{BOTH_CHANGED}, and binary"
        if (wanted := TreeEntry("file", mode, self._target.put(text))) != current:
            self._add(path, current, wanted)
        if not is_clean:
            self.plan.marked.append(path)
        return "" if is_clean else BOTH_CHANGED

    def _step(self, change: Change) -> str:
        path, base, new = change
        current = entry_at(self._target, path)
        if same(current, new) or (
            is_folder(current) and is_folder(new) and not same(current, base)
        ):
            return ""
        if is_folder(base) and is_folder(current) and not new:
            base = current  # It is removed only if it ends up empty.
        if not same(current, base) and not (is_folder(new) and not current):
            return self._merge(change, current)
        if new and not self._make_room(path):
            return "below a link or a file here"
        if new and new.kind in ("file", "link"):
            self._target.put(self._source.get(new.hash))
        self._add(path, current, new)
        return ""

    def run(self, changes: list[Change]) -> ApplyPlan:
        for change in changes:
            if reason := self._step(change):
                self.plan.conflicts[change.path] = reason
        for step in undo.blocked_by_contents(self._target.workspace, self.plan.steps):
            self.plan.steps.remove(step)
            self.plan.conflicts[step.path] = "a folder with other files here, a file in the copy"
        left = self.plan.conflicts.keys() - self.plan.marked
        self.plan.taken = [change for change in changes if change.path not in left]
        return self.plan


def plan(source: CopyChanges, target: CheckpointDatabase, changes: list[Change]) -> ApplyPlan:
    return _Planner(source, target).run(changes)


def _copy_large(copy: WorkspaceCopy, path: bytes, entry: TreeEntry) -> None:
    """Copy a file that is too large to be stored. Its time is kept, as that identifies it."""
    *folders, name = os.fsdecode(path).split("/")
    with (
        files.open_folder(None, copy.layer, *folders) as origin,
        open(os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=origin), "rb") as source,
        files.open_folder(None, copy.workspace, *folders) as fd,
        files.staged(
            name, b"", durable=False, mode=0o600, is_only_writer=True, dir_fd=fd
        ) as staged,
    ):
        with open(os.open(staged, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=fd), "wb") as target:
            shutil.copyfileobj(source, target)
            target.flush()
            info = os.fstat(source.fileno())
            os.fchmod(target.fileno(), entry.mode)
            os.utime(target.fileno(), ns=(info.st_atime_ns, info.st_mtime_ns))
        os.rename(staged, name, src_dir_fd=fd, dst_dir_fd=fd)


def _write(source: CopyChanges, target: CheckpointDatabase, steps: list[Change]) -> None:
    large = [step for step in steps if step.new and step.new.kind == "large"]
    folders = [Change(path, old, None) for path, old, _ in large if is_folder(old)]
    stored = sorted({*steps, *folders} - {*large}, key=lambda step: step.path.split(b"/"))
    # No file is written in place: its other hard links may be in a package manager's store.
    Writer(target).write(stored)
    for path, _, wanted in large:
        assert wanted
        _copy_large(source.copy, path, wanted)
    span = next(span for span in target.spans() if span.id == source.record.unfinished)
    target.finish(span.number, span.before)
    source.record.unfinished = ""


def _swap_bases(source: CopyChanges, run: str, bases: dict[bytes, TreeEntry | None]) -> None:
    source.record.applied[run] = {path: source.record.bases.get(path) for path in bases}
    source.record.bases |= bases
    for path in bases:  # If such a folder is moved back, its files no longer equal their bases.
        source.record.folders.pop(path, None)


def carry_out(source: CopyChanges, target: CheckpointDatabase, planned: ApplyPlan) -> None:
    """Write the steps. What was applied becomes the base, so that it is not applied again."""
    copy, run = source.copy, APPLY_PREFIX + os.urandom(6).hex()
    _swap_bases(source, run, {path: new for path, _, new in planned.taken})
    if not planned.steps:
        return
    rules, empty = target.put(msgspec.msgpack.encode(Rules())), target.put_tree({})
    number = target.begin((run, copy.agent, copy.session), rules, empty)
    target.add_interval(Interval(number, "exact", time.time(), math.inf, planned.steps))
    target.db.execute("update runs set after = before where number = ?", (number,))
    target.commit_durably()
    source.record.unfinished, source.record.marked = run, planned.marked
    source.save()
    source.db.commit_durably()
    _write(source, target, planned.steps)


def finish(source: CopyChanges, target: CheckpointDatabase) -> ApplyPlan:
    """Finish an apply that was cut off, and return what was left of its plan.

    A file that was edited in the meantime gets its old base back, and so is merged afresh.
    """
    record = source.record
    span = next((span for span in target.spans() if span.id == record.unfinished), None)
    if span is None:
        record.bases |= record.applied.pop(record.unfinished, {})
        record.unfinished = ""
        return ApplyPlan()
    steps = []
    for path, old, new in next(i for i in target.intervals() if i.run == span.number).changes:
        current = entry_at(target, path)
        # A step that changes the kind of an entry may have stopped between its two halves.
        is_half_done = is_folder(old) != is_folder(new) and (not current or is_folder(current))
        if same(current, old) or (is_half_done and not same(current, new)):
            steps.append(Change(path, current, new))
        elif not same(current, new) and path in record.applied[span.id]:
            record.bases[path] = record.applied[span.id].pop(path)
    _write(source, target, steps)
    return ApplyPlan(steps, [], dict.fromkeys(record.marked, BOTH_CHANGED), record.marked)


def note_undo(copy: WorkspaceCopy, undone: str, undo_id: str, left: set[bytes]) -> None:
    """If the run `undone` was an apply, make its changes wait again, but for those `left`."""
    with suppress(KeyError), open_record(copy) as source:
        earlier = source.record.applied.pop(undone)
        _swap_bases(source, undo_id, {path: earlier[path] for path in earlier.keys() - left})
        source.record.unfinished = ""
