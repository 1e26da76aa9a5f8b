"""Bring the real tree's present state into a copy: its files, its ignored files and its commits.

The plan is stored before anything is written, and the base moves last. Each part can be repeated,
so a sync that was cut off is finished by running it again. No sandbox may be using the copy.

Lines that both sides have changed get markers, and that conflict is resolved when the markers are
gone. For a binary file, a deletion or a rename, the copy gets what `git merge` would leave, and the
conflict is resolved when the file is edited, removed or touched.

A file that conflicts is left out of the rebased commits, and its merge is an uncommitted change.
`ORIG_HEAD` has the commits as they were, and nothing stays staged. A hidden file is merged only
under its own name. A sync that is cut off is finished by running it again.
"""

import os
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints.database import Change
from cortexfs.checkpoints.differences import ancestors, edited
from cortexfs.checkpoints.writer import Writer
from cortexfs.copies import git_directory, repository, snapshots
from cortexfs.copies.applying import write_plan
from cortexfs.copies.changes import CopyChanges, modified_at, source_changes, unresolved_conflicts
from cortexfs.copies.git_directory import UsersGit
from cortexfs.copies.ignored_copying import IgnoredCopier
from cortexfs.copies.merge import SYNC, IsHidden, plan_merge, taken_despite
from cortexfs.copies.real_tree import ignored_roots, read_real_tree, users_refs
from cortexfs.copies.record import (
    BaseMove,
    CopyDatabase,
    Entries,
    GitStart,
    MergePlan,
    RefState,
    UnfinishedSync,
)
from cortexfs.copies.replay import Replay, commits_of, fetch, files_of, start_of_head, touched_paths
from cortexfs.copies.scratch_git import ScratchGit, scratch_git
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import files
from cortexfs.host.trees import remove_tree


class SyncOutcome(NamedTuple):
    """What a sync has done."""

    plan: MergePlan
    kept: list[bytes]
    """The ignored files and folders that stay as they are, since the agent has changed them."""
    has_moved_head: bool


def _begin(
    db: CopyDatabase, taker: snapshots.Snapshots, skipped: Collection[str], is_hidden: IsHidden
) -> None:
    copy, refs = db.copy, []
    if operation := repository.operation_in_progress(copy):
        cause = f"git is in the middle of {operation} in the copy"
        raise CtxError("EBUSY", cause, "have the agent finish or abort that")
    real = read_real_tree(copy, skipped, lambda: refs.append(users_refs(copy.workspace)))
    if copy.git_at and (users := UsersGit.of(copy.workspace)):
        own = {shared.path for shared in copy.object_stores[0]}
        stores = [s for s in git_directory.take_objects(users, taker) if s.path in own]
        if stores not in copy.object_stores:
            # Each is a mount at every start, so one stays only for what `git gc` has since moved.
            if taker.covers(stores, copy.object_stores[-1]):
                copy.object_stores.pop()
            copy.object_stores.append(stores)
            copy.save()
        git_directory.write_alternates(copy)
    found, incoming = CopyChanges(db), source_changes(db, db.record.base, real.tree)
    replaced = list(filter(found.ignored.is_untouched, found.ignored.roots))
    kept = sorted({*found.ignored.roots} - {*replaced})
    plan = plan_merge(db, copy.tree, incoming, lambda: found.changes, SYNC, replaced, is_hidden)
    db.record.unfinished = UnfinishedSync(
        plan, real.tree, real.rules, refs[-1], found.tree, replaced, kept
    )
    db.commit_durably()


def _rebase(
    db: CopyDatabase, scratch: ScratchGit, tip: str, pending: UnfinishedSync, is_hidden: IsHidden
) -> str:
    """Replay the agent's commits on the user's, and give the results to the copy's repository.

    A file that conflicts is left out of them. Its merge is in the copy's files, to be committed.
    Commits on another of the user's branches stay there.
    """
    users = pending.refs
    if tip not in repository.users_commits(db):
        fetch(db, scratch, {tip})
    known = {*repository.users_commits(db), users.head, *users.refs.values()}
    start = start_of_head(db, scratch, tip)
    if not (commits := commits_of(scratch, tip, known)):
        follows = tip == start.head or scratch.is_ancestor(tip, users.head)
        return users.head if follows else tip
    paths = touched_paths(scratch, start, (commit.id for commit in commits))
    paths |= {c.path for c in source_changes(db, start.tree, pending.own_tree) if c.has_file}
    # No commit can have swept up a hidden file, and no merge may carry one into a commit.
    paths = {path for path in paths if not is_hidden(path)}
    users_files = files_of(db, start.tree, paths, b"")
    users_tree = scratch.tree_with(scratch.tree_of(start.head), users_files)
    replay = Replay(db, scratch, start, users_tree, users.head)
    replay.move_from_ancestors(commits)
    new_tip = replay.commits(commits, tip)
    db.record.replayed += [commit.id for commit in commits_of(scratch, new_tip, known)]
    with scratch.temporary_file() as pack:
        given = repository.revisions({new_tip}, {*users.refs.values(), users.head})
        scratch.run("pack-objects", "--revs", "--stdout", "-q", stdin=given, stdout=pack)
        pack.seek(0)
        repository.run_git(db.copy, "unpack-objects", "-q", stdin=pack.read(), is_writable=True)
    db.commit_durably()  # Once HEAD has moved, a second try must know these commits as replayed.
    return new_tip


def _fits(name: str, others: Collection[str]) -> bool:
    """Whether a ref can be made: neither it nor another may be the folder of the other."""
    return not any(other.startswith(f"{name}/") or name.startswith(f"{other}/") for other in others)


def _set_refs(copy: WorkspaceCopy, wanted: Mapping[str, str | None]) -> None:
    deletions = [f"delete {name}\n" for name, commit in wanted.items() if not commit]
    updates = [f"update {name} {commit}\n" for name, commit in wanted.items() if commit]
    for rows in filter(None, (deletions, updates)):
        words = ("update-ref", "--no-deref", "-m", "ctx agent sync", "--stdin")
        repository.run_git(copy, *words, stdin=os.fsencode("".join(rows)), is_writable=True)


def _update_refs(db: CopyDatabase, own: RefState, users: RefState, start: GitStart) -> None:
    """Give the copy the user's refs, where the agent has not moved its own, and move HEAD.

    HEAD is never detached on the way, so a second try after a cut decides as the first did.
    """
    copy, before, tip = db.copy, db.load(db.record.users_refs, list[RefState])[-1], start.tip
    wanted = {
        name: users.refs.get(name)
        for name in before.refs.keys() | users.refs.keys()
        if own.refs.get(name) == before.refs.get(name) != users.refs.get(name)
        and name != own.branch
        and not name.endswith("/HEAD")
    }
    staying = [name for name in own.refs if wanted.get(name, True)]
    # An agent that has stayed on the user's branch follows the user to another.
    branch = own.branch
    is_free = own.refs.get(users.branch) in (None, before.refs.get(users.branch), tip)
    follows = own.branch == before.branch and start.head == users.head
    if follows and is_free and _fits(users.branch, staying):
        branch = users.branch
    wanted = {n: c for n, c in wanted.items() if not c or n in own.refs or _fits(n, staying)}
    wanted[branch or "HEAD"] = tip
    if own.head and own.head != tip:
        wanted["ORIG_HEAD"] = own.head
    _set_refs(copy, wanted)
    if branch and branch != own.branch:
        repository.run_git(copy, "symbolic-ref", "HEAD", branch, is_writable=True)
    if own.branch and branch != own.branch:
        _set_refs(copy, {own.branch: users.refs.get(own.branch)})
    repository.run_git(copy, "read-tree", "--reset", tip, is_writable=True)


def _move_submodules(db: CopyDatabase, users: RefState) -> None:
    """Move each submodule's HEAD with its files, unless the agent has moved it.

    Otherwise the agent's next `git commit -a` would take the user's update of it back.
    """
    copy, before = db.copy, db.load(db.record.users_refs, list[RefState])[-1]
    for path, commit in users.submodules.items():
        earlier = before.submodules.get(path)
        if not earlier or commit in ("", earlier):
            continue
        git = partial(repository.run_git, copy, f"--git-dir=.git/{path}", "--work-tree=.")
        with suppress(CtxError):  # The copy lacks one that the user has added since it was made.
            if git("rev-parse", "HEAD").decode().strip() == earlier:
                git("read-tree", "--reset", commit, is_writable=True)
                # HEAD moves last, so a second try after a cut does both again.
                git("update-ref", "--no-deref", "HEAD", commit, is_writable=True)


def _sync_git(db: CopyDatabase, pending: UnfinishedSync, is_hidden: IsHidden) -> bool:
    """Returns whether HEAD has moved."""
    record, users = db.record, pending.refs
    start, old_tip = GitStart(users.head, pending.tree, users.head), users.head
    if db.copy.git_at and users.head:
        repository.remove_locks(db.copy)
        own = repository.refs_of(db.copy)
        if (old_tip := own.head) not in ("", record.starts[-1].head):
            with scratch_git(db) as scratch:
                start.tip = _rebase(db, scratch, own.head, pending, is_hidden)
                if not scratch.is_ancestor(users.head, start.tip):
                    start.head = record.starts[-1].head
        _update_refs(db, own, users, start)
        _move_submodules(db, users)
    record.users_refs = db.store([*db.load(record.users_refs, list[RefState]), users])
    record.starts.append(start)
    record.own_tips = None
    return old_tip != start.tip


def _drop_ignored(db: CopyDatabase, roots: set[bytes]) -> None:
    copy = db.copy
    for root in roots:
        path = f"{copy.tree}/{os.fsdecode(root)}"
        if files.is_folder(os.path.dirname(path)):
            remove_tree(path)
    bases = db.load(db.record.ignored, Entries)
    left = {path: e for path, e in bases.items() if roots.isdisjoint((path, *ancestors(path)))}
    db.record.ignored = db.store(left)
    copy.shared = [shared for shared in copy.shared if shared.path not in roots]


def _bring_ignored(
    db: CopyDatabase, roots: set[bytes], taker: snapshots.Snapshots, skipped: Collection[str]
) -> None:
    with ThreadPoolExecutor(4) as pool:
        copier = IgnoredCopier(db.copy, taker, pool, skipped)
        for root in sorted(roots):
            parent = os.path.dirname(root)
            is_there = files.is_folder(os.path.normpath(f"{db.copy.tree}/{os.fsdecode(parent)}"))
            if is_there or not db.entry_in(db.record.base, parent):  # Else the agent removed it.
                copier.bring_path(root)
        copier.finish()
    db.record.ignored = db.store(db.load(db.record.ignored, Entries) | copier.bases)
    db.copy.save()


def _move_base(db: CopyDatabase, pending: UnfinishedSync, skipped: list[Change]) -> None:
    """Move the base to the real tree, but for the changes that the copy did not get."""
    record, plan = db.record, pending.plan
    taken = set(taken_despite(plan, skipped))
    incoming = source_changes(db, record.base, pending.tree)
    left = {change.path: change.old for change in incoming if change not in taken}
    record.unresolved = {path: record.unresolved[path] for path in unresolved_conflicts(db)}
    for path in plan.conflicts.keys() - left.keys():
        name = f"{db.copy.tree}/{os.fsdecode(path)}"
        if os.path.lexists(name):  # The old name of two renames leaves nothing to resolve.
            record.unresolved[path] = 0 if path in plan.marked else modified_at(name)
    record.moves = {id: BaseMove([], move.ignored) for id, move in record.moves.items()}
    record.base, record.rules = edited(db, pending.tree, left), pending.rules
    record.unfinished = record.shown = None


def sync(db: CopyDatabase, skipped: Collection[str], is_hidden: IsHidden) -> SyncOutcome:
    """Sync the copy, or finish a sync that was cut off. The `skipped` folders are not copied."""
    with snapshots.taking(db.copy, skipped) as taker:
        if not db.record.unfinished:
            _begin(db, taker, skipped, is_hidden)
        pending = db.record.unfinished
        assert isinstance(pending, UnfinishedSync)
        real_roots = set(ignored_roots(db, pending.tree))
        kept = set(pending.kept)
        wanted = {root for root in real_roots if kept.isdisjoint((root, *ancestors(root)))}
        # A root that is new in the real tree may have been half brought before a cut.
        new = {root for root in wanted if not db.entry_in(pending.own_tree, root)}
        _drop_ignored(db, {*pending.replaced, *new})
        unwritten = write_plan(Writer(db, source=db.copy.workspace), pending.plan)
        _bring_ignored(db, wanted, taker, skipped)
        has_moved_head = _sync_git(db, pending, is_hidden)
        _move_base(db, pending, unwritten)
        db.commit_durably()
    snapshots.remove_unused(db.copy)
    return SyncOutcome(pending.plan, sorted(real_roots - wanted), has_moved_head)
