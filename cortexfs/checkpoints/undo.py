"""Undo changes to a workspace. Every conflict is found first, and no link is followed."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

from cortexfs.checkpoints.changes import Change, is_folder, same
from cortexfs.checkpoints.database import CheckpointDatabase, TreeEntry
from cortexfs.host.files import open_folder, staged


@dataclass
class UndoPlan:
    """The steps of an undo, and the changes that conflict or cannot be undone."""

    steps: list[Change] = field(default_factory=list)
    """Each step changes the current entry into the wanted one."""
    conflicts: list[Change] = field(default_factory=list)
    uncovered: list[Change] = field(default_factory=list)


def plan(db: CheckpointDatabase, changes: list[Change], now: bytes, force: bool) -> UndoPlan:
    """Work out how to undo `changes`, given the hash of the tree that is there `now`."""
    tree = cache(db.tree)

    def entry_at(path: bytes) -> TreeEntry | None:
        entry: TreeEntry | None = TreeEntry("folder", 0, now)
        for name in filter(None, path.split(b"/")):
            entry = tree(entry.hash).get(name) if entry and is_folder(entry) else None
        return entry

    result, created = UndoPlan(), set()
    undone = {change.path for change in changes if not change.uncovered}
    for change in changes:
        current, parent = entry_at(change.path), change.path.rpartition(b"/")[0]
        if change.uncovered:
            result.uncovered.append(change)
            continue
        if same(current, change.old):
            continue
        lacks_parent = change.old and parent not in created and not is_folder(entry_at(parent))
        # A file can replace a folder only if everything in the folder is removed too.
        has_other_files = False
        if change.old and current and is_folder(current) and not is_folder(change.old):
            has_other_files = any(p not in undone for p in _paths(db, current.hash, change.path))
        forced = force and (not current or current.is_stored)
        edited = not same(current, change.new) and not forced
        if lacks_parent or has_other_files or edited:
            result.conflicts.append(change)
        else:
            result.steps.append(Change(change.path, current, change.old))
            if is_folder(change.old):
                created.add(change.path)
    return result


def _paths(db: CheckpointDatabase, digest: bytes, at: bytes) -> Iterator[bytes]:
    for name, entry in db.tree(digest).items():
        yield at + b"/" + name
        if is_folder(entry):
            yield from _paths(db, entry.hash, at + b"/" + name)


@contextmanager
def _parent(workspace: str, path: bytes) -> Iterator[tuple[int, str]]:
    """Yield the folder that holds `path`, made writable for the moment, and the name in it."""
    *folders, name = os.fsdecode(path).split("/")
    with open_folder(None, workspace, *folders) as fd:
        mode = stat.S_IMODE(os.fstat(fd).st_mode)
        if not mode & stat.S_IWUSR:
            _chmod_folder(fd, ".", mode | stat.S_IWUSR)
        try:
            yield fd, name
        finally:
            if not mode & stat.S_IWUSR:
                _chmod_folder(fd, ".", mode)


def _chmod_folder(parent: int, name: str, mode: int) -> None:
    with open_folder(parent, name) as fd:
        os.chmod(f"/proc/self/fd/{fd}", mode)


def _remove(fd: int, name: str, entry: TreeEntry) -> None:
    if not is_folder(entry):
        os.unlink(name, dir_fd=fd)
        return
    try:
        os.rmdir(name, dir_fd=fd)
    except OSError as error:
        # What is left in it is the user's, or is not in the checkpoint.
        if error.errno != errno.ENOTEMPTY:
            raise


def _restore(db: CheckpointDatabase, fd: int, name: str, entry: TreeEntry) -> None:
    if is_folder(entry):
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=fd)
        return
    data, is_link = db.get(entry.hash), entry.kind == "link"
    with staged(name, data, durable=False, mode=entry.mode, is_link=is_link, dir_fd=fd) as new:
        os.rename(new, name, src_dir_fd=fd, dst_dir_fd=fd)


def apply_steps(db: CheckpointDatabase, steps: list[Change]) -> None:
    """Apply the steps of a plan: remove entries, write entries, and then set folder modes."""
    for path, current, wanted in reversed(steps):
        changes_type = is_folder(current) != is_folder(wanted)
        if current and (not wanted or (current.is_stored and changes_type)):
            with _parent(db.workspace, path) as (fd, name):
                _remove(fd, name, current)
    for path, _, wanted in steps:
        if wanted:
            with _parent(db.workspace, path) as (fd, name):
                _restore(db, fd, name, wanted)
    # Modes come last, since a folder's own mode may deny access to it.
    for path, _, wanted in reversed(steps):
        if wanted and is_folder(wanted):
            with _parent(db.workspace, path) as (fd, name):
                _chmod_folder(fd, name, wanted.mode)
