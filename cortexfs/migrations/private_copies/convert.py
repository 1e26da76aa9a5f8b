"""Build the new copy for one old copy."""

import os
import time
from contextlib import suppress

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints import database
from cortexfs.checkpoints.database import Change
from cortexfs.checkpoints.ignore_rules import Rules
from cortexfs.copies import making, snapshots
from cortexfs.copies.changes import CopyChanges, digest
from cortexfs.copies.real_tree import read_real_tree, users_refs
from cortexfs.copies.record import RefState, open_bases, open_copy, open_new
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.migrations.private_copies import git_files
from cortexfs.migrations.private_copies.bases import BaseConverter
from cortexfs.migrations.private_copies.layer import lay_entry
from cortexfs.migrations.private_copies.old_copy import OldCopy
from cortexfs.migrations.private_copies.project import Project
from cortexfs.operations.results import names
from cortexfs.sandbox.workspace_paths import never_scanned
from cortexfs.service.instance import Instance


def _make_empty(instance: Instance, old: OldCopy, project: Project, copy: WorkspaceCopy) -> None:
    """Make a copy without files. If the project is there, that is its base for the moment."""
    os.mkdir(copy.tree)
    os.chmod(copy.tree, os.stat(old.layer).st_mode & 0o777 | 0o700)
    with snapshots.taking(copy):
        if project.is_present:
            base, rules, _ = read_real_tree(copy, never_scanned(instance))
            refs = users_refs(copy.workspace)
        else:
            with open_bases(copy) as bases:
                base, refs = bases.put_tree({}), RefState()
                rules = bases.put(msgspec.msgpack.encode(old.record.rules or Rules()))
        if old.is_full:
            git_files.start_full_copy(old, project, copy)
        with open_new(copy) as db:
            db.record.base, db.record.rules, db.record.made = base, rules, time.time()
            db.record.users_refs = db.store([refs])


def _lay_files(old: OldCopy, copy: WorkspaceCopy) -> None:
    # A repository that the agent has made in a plain folder is among its files, as any other.
    has_own_repository = not copy.git_at and not old.record.head
    layers = copy.lower_layers
    for path in old.entries:
        if has_own_repository or path.partition(b"/")[0] != b".git":
            name = os.fsdecode(path)
            lay_entry(old, path, f"{copy.tree}/{name}", [f"{top}/{name}" for top in layers])


def _unfinished_steps(instance: Instance, old: OldCopy) -> list[Change]:
    """Return the steps of an apply that was cut off, which the real tree's checkpoints hold."""
    workspace = old.description.workspace
    if not old.record.unfinished or not os.path.exists(database.path_of(instance, workspace)):
        return []
    with suppress(CtxError), database.open_database(instance, workspace) as db:
        numbers = [span.number for span in db.spans() if span.id == old.record.unfinished]
        return next((i.changes for i in db.intervals() if i.run in numbers), [])
    return []


def convert(instance: Instance, old: OldCopy, project: Project, copy: WorkspaceCopy) -> list[str]:
    """Give `copy`, which has no files, all that the old one has. Returns what it could not take."""
    if project.is_present and not old.is_full:
        copy = making.make(copy, never_scanned(instance), git_files.without_logins)
    else:
        _make_empty(instance, old, project, copy)
    _lay_files(old, copy)
    left, users_commits = [], git_files.UsersCommits(old, project)
    # An overlay has only the agent's objects, and git fails on a commit whose parent is missing.
    has_history = old.is_full or not old.record.head or users_commits.heads()
    if copy.git_at and has_history:
        git_files.lay_git_files(old, copy)
    elif old.record.head and git_files.has_own_objects(old):
        left.append("the agent's commits, since the history that they build on was not found")
    if old.unreadable:
        left.append(f"what could not be read: {names(sorted(old.unreadable))}")
    steps = _unfinished_steps(instance, old)
    with open_copy(copy) as db:
        bases = BaseConverter(old, project, db)
        bases.convert(steps)
        users_commits.note_in(db, bases.base_before_applies())
        if bases.is_on_branch(found := CopyChanges(db)):
            db.record.on_branch = digest(found.changes)
            db.record.tips_on_branch = [git_files.head_of(copy)]
    return left
