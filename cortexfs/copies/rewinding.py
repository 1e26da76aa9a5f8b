"""Put a copy's files and its HEAD back as they were at an earlier position.

What a sync has brought in since stays, because the base has it: without it, the copy's change would
take back the user's own work.
"""

import time
from typing import NamedTuple

from cortexfs.checkpoints import undo_plan
from cortexfs.checkpoints.attribution import RunChanges
from cortexfs.checkpoints.database import Change, Position, RunSpan, TreeEntry
from cortexfs.checkpoints.differences import between, edited, is_folder
from cortexfs.checkpoints.history import History
from cortexfs.checkpoints.scan import scan
from cortexfs.copies import repository
from cortexfs.copies.changes import modified_at, source_changes
from cortexfs.copies.merge import SYNC
from cortexfs.copies.record import CopyDatabase, Entries
from cortexfs.copies.scratch_git import scratch_git
from cortexfs.host.trees import remove_tree


class EarlierFiles(NamedTuple):
    """The files of an earlier position, with what the syncs since have brought."""

    tree: bytes
    conflicts: dict[bytes, bool]
    """Where the two could not be merged, and whether the file has markers."""


def _merge_texts(
    db: CopyDatabase, users: list[Change], own: Entries, conflicts: dict[bytes, bool]
) -> Entries:
    entries: Entries = {}
    with scratch_git(db) as git:
        empty = git.tree_of("")
        base = git.tree_with(empty, {change.path: change.old for change in users})
        ours = git.tree_with(empty, own)
        merged = git.merge(base, ours, git.tree_with(empty, {c.path: c.new for c in users}))
        conflicts |= dict.fromkeys(merged.conflicts, False)
        for path, (_, blob) in git.differences(ours, merged.tree).items():
            if blob and (entry := own.get(path)):
                data = git.content(path, blob)
                if path in conflicts:
                    conflicts[path] = True
                    for label, name in zip(merged.labels, SYNC.labels, strict=True):
                        data = data.replace(b" " + label.encode(), b" " + name)
                entries[path] = entry._replace(hash=db.put(data))
    return entries


def _as_file(entry: TreeEntry | None) -> TreeEntry | None:
    return None if not entry or is_folder(entry) else entry._replace(mode=entry.mode & 0o777)


def files_at(db: CopyDatabase, position: Position) -> EarlierFiles:
    starts = db.record.starts
    entries: Entries = {}
    texts: Entries = {}
    conflicts: dict[bytes, bool] = {}
    incoming = source_changes(db, starts[position.starts - 1].tree, starts[-1].tree)
    for path, old, new in incoming:
        own = _as_file(db.entry_in(position.tree, path))
        if own in (_as_file(old), _as_file(new)):
            entries[path] = new
        elif own and new and all(entry.kind == "file" for entry in (old or new, own, new)):
            texts[path] = own
        else:
            conflicts[path] = False
    if texts:
        entries |= _merge_texts(db, [c for c in incoming if c.path in texts], texts, conflicts)
    return EarlierFiles(edited(db, position.tree, entries), conflicts)


def present_position(db: CopyDatabase, seq: int, rules: bytes | None) -> Position:
    tree, rules = scan(db, rules, ())
    return Position(
        seq, time.time(), tree, rules, len(db.record.starts), *repository.head_of(db.copy)
    )


def _move_head(db: CopyDatabase, position: Position) -> None:
    """ORIG_HEAD keeps the later commits. After a sync, which rebases them, HEAD may stay."""
    copy, starts = db.copy, db.record.starts
    (now, now_branch), head, branch = repository.head_of(copy), position.head, position.branch
    if position.starts < len(starts):
        if head != starts[position.starts - 1].head:
            return
        head, branch = starts[-1].head, now_branch
    if not head:
        return
    repository.remove_locks(copy)
    if (head, branch) != (now, now_branch):
        for name in repository.IN_PROGRESS:
            remove_tree(f"{copy.git}/{name}")
        rows = f"update {branch or 'HEAD'} {head}\n"
        if now:
            rows += f"update ORIG_HEAD {now}\n"
        words = ("update-ref", "--no-deref", "-m", "ctx task rewind", "--stdin")
        stdin = rows.encode(errors="surrogateescape")
        repository.run_git(copy, *words, stdin=stdin, is_writable=True)
        if branch and branch != now_branch:
            repository.run_git(copy, "symbolic-ref", "HEAD", branch, is_writable=True)
    repository.run_git(copy, "read-tree", "--reset", head, is_writable=True)


class CopyRewind(NamedTuple):
    """What a rewind has done to a copy."""

    span: RunSpan
    plan: undo_plan.UndoPlan
    planned: int
    conflicts: list[bytes]


def rewind(db: CopyDatabase, position: Position, now: Position, rewind_id: str) -> CopyRewind:
    """Go from `now`, which has the other's rules, back to `position`. No sandbox may be running.

    A copy stores no ignored file, so those stay as they are.
    """
    copy, earlier, history = db.copy, files_at(db, position), History(db, ())
    changes = [
        change
        for change in between(db, earlier.tree, now.tree)
        if (entry := change.old or change.new) and entry.kind != "ignored"
    ]
    # With `undoes`, the plan does not look for files that a run has moved from an ignored place.
    owner = rewind_id, copy.agent, copy.session
    span = RunSpan(0, *owner, now.time, now.rules, now.tree, now.tree, rewind_id)
    plan = undo_plan.plan(db, span, RunChanges(changes, {}), force=True)
    planned = len(plan.steps)
    record = history.carry_out(span, plan)
    db.finish(record.number, record.before)
    for path, is_marked in earlier.conflicts.items():
        name = f"{copy.tree}/{path.decode(errors='surrogateescape')}"
        db.record.unresolved[path] = 0 if is_marked else modified_at(name)
    db.record.shown = None
    _move_head(db, position)
    db.add_position(record, present_position(db, now.seq, now.rules))
    return CopyRewind(span, plan, planned, list(earlier.conflicts))
