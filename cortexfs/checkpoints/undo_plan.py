"""Plan how to undo changes to a workspace. Every conflict is found before anything is written.

Undo restores contents, modes, symlinks and folders, including nested repositories, and removes what
the run added. A file keeps its owner and its hard links. Undo never follows a symlink. The model is
told about the undo before the session's next message.

Undo never removes content that is older than the run. If the run moved files out of a folder that
is not stored, they are the only copies, so undo leaves them and says where they are.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

import msgspec

from cortexfs.checkpoints.attribution import CRASH, RunChanges
from cortexfs.checkpoints.database import (
    Change,
    CheckpointDatabase,
    RunSpan,
    TreeEntry,
    unstored_entry,
)
from cortexfs.checkpoints.differences import is_folder, same
from cortexfs.checkpoints.ignored_changes import ignored_roots, is_loss, stored_rules
from cortexfs.checkpoints.rebuilt import is_rebuilt
from cortexfs.checkpoints.scan import entry_at
from cortexfs.checkpoints.stored_choice import MAX_BYTES
from cortexfs.host import linux
from cortexfs.host.files import open_folder

EDITED = "changed by the run and again later"
_CLOSED = "folders that the run made unreadable, so that what it changed in them is unknown"


class UndoPlan(msgspec.Struct):
    """The steps of an undo, and the changes that it must leave alone."""

    steps: list[Change] = []
    """Each step changes the current entry into the wanted one."""
    conflicts: dict[Change, str] = {}
    """What someone else may have changed too, with the reason."""
    uncovered: list[Change] = []
    older: list[Change] = []
    """Files that the run only moved here from where checkpoints do not look: the only copies."""
    lost: list[Change] = []
    """Those of the uncovered changes that have destroyed something."""
    spared: tuple[bytes, ...] = ()
    """What changed while the run's coding agent was in no tool call."""
    ignored: dict[bytes, bytes] = {}
    """For each changed path that git ignores, the topmost ignored path at or above it."""
    unlisted: list[bytes] = []
    """The ignored folders in which a change may have gone unseen."""


def _with_content(db: CheckpointDatabase, change: Change) -> Change:
    """Give its content to an ignored file that the run has added, so that undo removes it.

    If it stayed, a database's new journal would be played into the restored database.
    """
    path, old, new = change
    if old or not new or new.kind != "ignored" or is_rebuilt([db.workspace], path):
        return change
    *folders, name = change.name.split("/")
    with suppress(OSError), open_folder(None, db.workspace, *folders) as fd:
        if unstored_entry("ignored", os.lstat(name, dir_fd=fd)) == new:
            current = entry_at(db, path)
            if current and current.kind in ("file", "link", "large"):
                return Change(path, None, current)
    return change


def _is_too_large_to_remove(db: CheckpointDatabase, change: Change) -> bool:
    """Undo keeps what it removes, and an added file above the budget could fill the disk."""
    if change.old or not change.new or change.new.kind != "large":
        return False
    with suppress(OSError):
        return os.lstat(f"{db.workspace}/{change.name}").st_blocks * 512 > MAX_BYTES
    return False


def _age(workspace: str, path: bytes, start: float) -> tuple[bool, bool]:
    """Return whether a file was made, and whether it was last written, before `start`."""
    *folders, name = os.fsdecode(path).split("/")
    with suppress(OSError), open_folder(None, workspace, *folders) as fd:
        written = os.lstat(name, dir_fd=fd).st_mtime
        return (linux.birth_time(fd, name) or written) < start, written < start
    return False, False


def _older_files(db: CheckpointDatabase, span: RunSpan, changes: list[Change]) -> set[bytes]:
    """Return the paths at which the run left content that is older than it, and was not stored."""
    restored = {change.old.hash for change in changes if change.old and db.covers(change)}
    produced = {change.new.hash for change in changes if change.new}
    # A stored file that is gone may explain an old file with new content: moved, then edited.
    explained = not any(is_loss(db, change) for change in changes) and any(
        old and not new and old.kind == "file" and old.hash not in produced
        for _, old, new in changes
    )
    older = {}
    for path, old, new in changes:
        if new and new.kind in ("file", "link", "large") and new.hash not in restored:
            made_before, written_before = _age(db.workspace, path, span.time)
            if made_before and (written_before or not (old or explained)):
                older[path] = new.hash
    if not older:
        return set()
    stored = {entry.hash for _, entry in _entries(db, span.before) if entry.is_stored}
    return {path for path, digest in older.items() if digest not in stored}


def _is_half_written(change: Change, current: TreeEntry | None) -> bool:
    """Whether a cut may explain an entry: a folder lacks its mode, or a kind is half changed."""
    if current:
        return is_folder(current) and is_folder(change.new)
    return bool(change.old and change.new) and is_folder(change.old) != is_folder(change.new)


def plan(db: CheckpointDatabase, span: RunSpan, found: RunChanges, force: bool) -> UndoPlan:
    """Work out how to undo the changes of `span`. It reads only the paths that they name."""
    current_entry = cache(partial(entry_at, db))

    def objection(change: Change, current: TreeEntry | None) -> str:
        if force and (not current or current.kind != "unreadable"):
            return ""
        # An undo that was cut off may have removed an entry, or made a folder without its mode.
        if span.is_unfinished_undo and (not current or is_folder(current)):
            return ""
        if span.is_apply and _is_half_written(change, current):
            return ""
        if is_folder(current) and change.new and change.new.kind == "unreadable":
            return _CLOSED
        doubt = found.doubts.get(change.path, "")
        if doubt == CRASH and not current:
            doubt = ""  # To bring a file back harms nobody's work.
        return doubt if same(current, change.new) else EDITED

    result, created = UndoPlan(spared=found.spared), set()
    result.ignored = ignored_roots(db, span.rules, found.changes)
    changes, older = found.changes, set()
    is_run = not (span.undoes or span.is_apply)
    if is_run:
        changes = [c if c.path in found.doubts else _with_content(db, c) for c in changes]
        older = _older_files(db, span, changes)
        result.unlisted = stored_rules(db, span.rules).unlisted
    for change in changes:
        if not db.covers(change) or (is_run and _is_too_large_to_remove(db, change)):
            result.uncovered.append(change)
            if is_loss(db, change):
                result.lost.append(change)
            continue
        if change.path in older:
            result.older.append(change)
            continue
        current, parent = current_entry(change.path), change.path.rpartition(b"/")[0]
        if same(current, change.old):
            continue
        lacks_parent = change.old and not (parent in created or is_folder(current_entry(parent)))
        if reason := objection(change, current) or (EDITED if lacks_parent else ""):
            result.conflicts[change] = reason
        else:
            result.steps.append(Change(change.path, current, change.old))
            if is_folder(change.old):
                created.add(change.path)
    for path, current, wanted in blocked_by_contents(db.workspace, result.steps):
        result.steps.remove(Change(path, current, wanted))
        result.conflicts[Change(path, wanted, current)] = EDITED
    return result


def blocked_by_contents(workspace: str, steps: list[Change]) -> list[Change]:
    """Return the steps that put a file in place of a folder which the others do not empty."""
    top, removed = os.fsencode(workspace) + b"/", {step.path for step in steps}

    def is_emptied(path: bytes) -> bool:
        walk = os.walk(top + path)
        inside = (b"%s/%s" % (at, name) for at, *groups in walk for g in groups for name in g)
        return all(inner.removeprefix(top) in removed for inner in inside)

    replacing = (s for s in steps if s.new and is_folder(s.old) and not is_folder(s.new))
    return [step for step in replacing if not is_emptied(step.path)]


def _entries(
    db: CheckpointDatabase, digest: bytes, at: bytes = b""
) -> Iterator[tuple[bytes, TreeEntry]]:
    for name, entry in db.tree(digest).items():
        yield at + name, entry
        if is_folder(entry):
            yield from _entries(db, entry.hash, at + name + b"/")
