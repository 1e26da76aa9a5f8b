"""Write a copy's changes into the real tree.

Every conflict is found before anything is written. The steps are then stored twice: in the real
tree's checkpoints, as a run of their own that undo takes back, and in the copy's record, from which
an apply that was cut off is finished. The base moves last, and only by what was really written.

A file is compared in the moment that it is replaced. One that a program has open for writing is
left alone and named, and the status is 1. If the user saves twice within that moment, one version
is kept as `NAME.saved-ID`.

What the agent wrote is not trusted. An apply follows no symlink and runs no hook, and only the
user's own attributes choose filters and merge drivers. It never writes a `.git`, a setuid or setgid
bit, a folder's mode, a special file, or a copy of a hidden file's placeholder. A file that the
agent has moved to an ignored place is a conflict, unless the user adds `--ignored`.
"""

import math
import os
import time
from collections.abc import Collection

import msgspec

from cortexfs.checkpoints.database import APPLY_PREFIX, Change, CheckpointDatabase, Interval
from cortexfs.checkpoints.differences import ancestors, edited, in_order, is_folder, same
from cortexfs.checkpoints.ignore_rules import Rules
from cortexfs.checkpoints.writer import Writer
from cortexfs.copies.changes import source_changes
from cortexfs.copies.merge import APPLY, displacing_steps, plan_merge, taken_despite
from cortexfs.copies.real_tree import read_real_tree
from cortexfs.copies.record import BaseMove, CopyDatabase, Entries, MergePlan, UnfinishedApply


def plan(db: CopyDatabase, changes: list[Change], skipped: Collection[str]) -> MergePlan:
    """Plan to merge changes of the copy. A scan of the real tree leaves out `skipped`."""

    def users_changes() -> list[Change]:
        return source_changes(db, db.record.base, read_real_tree(db.copy, skipped).tree)

    return plan_merge(db, db.copy.workspace, changes, users_changes, APPLY)


def _move_base(db: CopyDatabase, move: BaseMove) -> None:
    record = db.record
    record.base = edited(db, record.base, {path: new for path, _, new in move.files})
    if move.ignored:
        bases = db.load(record.ignored, Entries)
        record.ignored = db.store(bases | {path: new for path, _, new in move.ignored})


def _span_number(db: CopyDatabase, target: CheckpointDatabase, apply_id: str) -> int:
    """Return the number of an apply in the real tree's checkpoints, and begin it if need be."""
    for span in target.spans():
        if span.id == apply_id:
            return span.number
    rules, empty = target.put(msgspec.msgpack.encode(Rules())), target.put_tree({})
    number = target.begin((apply_id, db.copy.agent, db.copy.session), rules, empty)
    # It has its end from the start, or it would be taken for a run that has crashed.
    target.db.execute("update runs set after = before where number = ?", (number,))
    return number


def _store_steps(db: CopyDatabase, target: CheckpointDatabase, pending: UnfinishedApply) -> None:
    for _, *entries in pending.plan.steps:
        for entry in entries:
            if entry and entry.kind in ("file", "link") and not target.has(entry.hash):
                target.put(db.get(entry.hash))
    number = _span_number(db, target, pending.id)
    target.add_interval(Interval(number, "exact", time.time(), math.inf, pending.plan.steps))
    target.commit_durably()


def begin(
    db: CopyDatabase,
    target: CheckpointDatabase,
    planned: MergePlan,
    ignored: list[bytes],
    apply_id: str = "",
) -> None:
    """Store a plan for `finish` to write. With `apply_id`, it continues that apply."""
    pending = UnfinishedApply(apply_id or APPLY_PREFIX + os.urandom(6).hex(), planned, ignored)
    if planned.steps:
        _store_steps(db, target, pending)
    db.record.unfinished = pending
    db.commit_durably()


def write_plan(writer: Writer, planned: MergePlan) -> list[Change]:
    """Write the steps of an apply or a sync, and return those that are not done.

    If a file could not be written, it may be the new place of one that the target had edited.
    So each such file is put back.
    """
    skipped = writer.write(planned.steps)
    if not any(step.new for step in skipped):
        return skipped
    moved = set(displacing_steps(planned.steps, planned.taken)) - set(skipped)
    folders = {folder for step in moved for folder in ancestors(step.path)}
    gone = [step for step in planned.steps if step.path in folders and not step.new]
    back = in_order(Change(path, new, old) for path, old, new in (*gone, *moved))
    failed = {step.path for step in writer.write(back)}
    return in_order([*skipped, *(step for step in moved if step.path not in failed)])


def finish(db: CopyDatabase, target: CheckpointDatabase) -> list[Change]:
    """Write the stored plan, and return the steps whose files somebody has changed meanwhile.

    Those changes go on waiting in the copy.
    """
    pending, skipped = db.record.unfinished, []
    assert isinstance(pending, UnfinishedApply)
    if pending.plan.steps:
        if not any(span.id == pending.id for span in target.spans()):  # They have been pruned.
            _store_steps(db, target, pending)
        number = _span_number(db, target, pending.id)
        skipped = write_plan(Writer(target, source=db.copy.tree), pending.plan)
        target.drop_changes(number, {step.path for step in skipped})
        target.finish(number, target.put_tree({}))
        target.commit_durably()
    move, ignored = BaseMove([], []), set(pending.ignored)
    for change in taken_despite(pending.plan, skipped):
        (move.ignored if change.path in ignored else move.files).append(change)
    _move_base(db, move)
    earlier = db.record.moves.get(pending.id, BaseMove([], []))
    db.record.moves[pending.id] = BaseMove(
        earlier.files + move.files, earlier.ignored + move.ignored
    )
    db.record.unfinished = db.record.shown = None
    return skipped


def record_as_written(
    db: CopyDatabase, target: CheckpointDatabase, apply_id: str, steps: list[Change]
) -> None:
    """Give an apply back the skipped steps that it had written before a cut, for undo to know."""
    if steps:
        number, now = _span_number(db, target, apply_id), time.time()
        target.add_interval(Interval(number, "exact", now, now, steps))


def without(written: MergePlan, skipped: list[Change]) -> tuple[MergePlan, list[Change]]:
    """Return what was done of a plan, and the changes that go on waiting."""
    paths, taken = {step.path for step in skipped}, taken_despite(written, skipped)
    done = MergePlan(
        [step for step in written.steps if step.path not in paths],
        taken,
        {path: why for path, why in written.conflicts.items() if path not in paths},
        [path for path in written.marked if path not in paths],
    )
    return done, in_order(set(written.taken) - set(taken))


def note_undo(
    db: CopyDatabase, undone: str, undo_id: str, steps: list[Change], left: set[bytes]
) -> None:
    """If the run `undone` was an apply, make its changes wait again, but for those `left`.

    `steps` is what the undo has written. An undo of that undo takes the changes once more.
    """
    record = db.record
    if isinstance(record.unfinished, UnfinishedApply) and record.unfinished.id == undone:
        record.unfinished = None
    if not (move := record.moves.pop(undone, None)):
        return
    if move.files:
        wanted = [Change(path, new, old) for path, old, new in move.files]
    else:  # After a sync the base has the real tree's files, and so moves as they do.
        ignored = {p for change in move.ignored for p in (change.path, *ancestors(change.path))}
        wanted = [step for step in steps if step.path not in ignored]
    back = BaseMove(
        [change for change in wanted if change.path not in left and _fits_base(db, change)],
        [Change(path, new, old) for path, old, new in move.ignored if path not in left],
    )
    _move_base(db, back)
    record.moves[undo_id] = back


def _fits_base(db: CopyDatabase, change: Change) -> bool:
    """Whether the base is as the change expects. A later apply or sync may have moved it."""
    path, old, new = change
    if new and new.kind in ("file", "link") and not db.has(new.hash):
        return False
    now = db.entry_in(db.record.base, path)
    return not change.has_file or same(now, old) or (is_folder(now) and is_folder(old))
