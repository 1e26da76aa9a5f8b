"""Show what a run has changed, or all that waits in a private copy."""

import os
from collections.abc import Sequence
from typing import Literal

from cortexfs.abi.autorun_paths import PLACES, is_autorun
from cortexfs.abi.paths import within
from cortexfs.checkpoints import patch
from cortexfs.checkpoints.attribution import OVERLAP
from cortexfs.checkpoints.database import Change
from cortexfs.checkpoints.ignored_changes import ignored_roots, is_loss
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host.git_hooks import hook_paths
from cortexfs.operations.repositories import RepositoryPart, joined, parts_of, spans_across
from cortexfs.operations.results import ChangedPath, Diff, LeftInCopy
from cortexfs.operations.selection import Selection, describe_span
from cortexfs.operations.sessions import SessionRef

# A patch that `git apply` takes; one that only names a binary file; or none.
PatchKind = Literal["full", "text", "none"]
LoadedDiff = tuple[Diff, list[patch.FileChange]]


def autorun_files(workspace: str, changes: list[Change]) -> list[str]:
    """Return the written files that make git, an editor or a coding agent run commands."""
    written = [change for change in changes if change.new and change.new.kind != "folder"]
    named = hook_paths(workspace) if written else set()
    found = []
    for change in written:
        is_link = change.new and change.new.kind == "link"
        leads_there = is_link and os.path.basename(change.name) in PLACES
        is_named = any(within(f"{workspace}/{change.name}", path) for path in named)
        if is_autorun(change.name) or leads_there or is_named:
            found.append(change.name)
    return found


def unshown_files(changes: list[Change]) -> list[str]:
    return [c.name for c in changes if any(e and e.kind == "large" for e in (c.old, c.new))]


def _of_copy(
    selection: Selection, copy: WorkspaceCopy, paths: Sequence[str], kind: PatchKind
) -> LoadedDiff:
    # The diff of a run in the real tree does without these.
    from cortexfs.copies.changes import CopyChanges, check_synced, unresolved_conflicts
    from cortexfs.copies.record import CopyDatabase, look_at
    from cortexfs.operations.left_in_copy import left_in_copy

    def look(db: CopyDatabase) -> LoadedDiff:
        check_synced(db)
        found = CopyChanges(db)
        changes = selection.in_copy(copy, found.changes, paths)
        found.note_shown()
        result = Diff(
            copy.session,
            description=f"the private copy of {copy.agent}/{copy.session}",
            changes=[ChangedPath.of(change, is_covered=True) for change in changes],
            unshown=unshown_files(changes),
            left=left_in_copy(found),
            unresolved=list(map(os.fsdecode, unresolved_conflicts(db))),
            has_unfinished_apply=db.record.unfinished is not None,
            autorun=autorun_files(copy.workspace, changes),
        )
        return result, [] if kind == "none" else patch.load(db, changes)

    if not copy.is_made:
        selection.in_copy(copy, [], paths)
        return Diff(copy.session, left=LeftInCopy()), []
    return look_at(copy, look)


def _of_run(selection: Selection, run: str, paths: Sequence[str], kind: PatchKind) -> LoadedDiff:
    if not (place := selection.run(run)):
        if run:
            raise selection.no_record(run)
        return Diff(), []
    with selection.history(place) as (history, span):
        found, db = history.changes(span), history.db
        remedy = "to list the run's changes, give --stat and no path"
        named = selection.at_paths(found.changes, paths, place.workspace, remedy)
        roots = ignored_roots(db, span.rules, found.changes)
        ignored = {os.fsdecode(roots[c.path]): None for c in named if c.path in roots}
        lost = [ChangedPath.of(change) for change in named if is_loss(db, change)]
        named = [change for change in named if change.path not in roots]
        doubts = {c: found.doubts[c.path] for c in named if c.path in found.doubts}
        changes = [change for change in named if doubts.get(change) != OVERLAP]
        result = Diff(
            span.session,
            span.id,
            describe_span(span),
            [ChangedPath.of(change, is_covered=db.covers(change)) for change in changes],
            unshown=unshown_files([change for change in changes if db.covers(change)]),
            doubtful=[(ChangedPath.of(change), why) for change, why in doubts.items()],
            ignored=list(ignored),
            lost=lost,
            autorun=autorun_files(place.workspace, changes),
            spared=list(map(os.fsdecode, found.spared)),
        )
        return result, [] if kind == "none" else patch.load(db, changes)


def diff(
    ref: SessionRef, *, run: str = "", paths: Sequence[str] = (), kind: PatchKind = "full"
) -> Diff:
    """Return what waits in the session's copy. With no copy, or with `run`, a run's changes.

    An apply then refuses a file that has changed since, unless a new run has begun.
    """
    if run and not (parts := [part for part, _ in spans_across(ref, run)]):
        parts = [RepositoryPart(ref, paths)]
    elif paths or not run:
        parts = parts_of(ref, paths)
    return joined([(part.prefix, _diff_of(part, run, kind)) for part in parts])


def with_patch(loaded: LoadedDiff, prefix: str, kind: PatchKind) -> Diff:
    """Call this once the database is closed, since runs need its lock."""
    (result, files), start = loaded, os.fsencode(prefix)
    files = [f._replace(change=f.change._replace(path=start + f.change.path)) for f in files]
    result.patch = patch.format_patch(files, binary=kind == "full")
    return result


def _diff_of(part: RepositoryPart, run: str, kind: PatchKind) -> Diff:
    selection = Selection(part.ref)
    if not run and (copy := selection.copy()):
        return with_patch(_of_copy(selection, copy, part.paths, kind), part.prefix, kind)
    return with_patch(_of_run(selection, run, part.paths, kind), part.prefix, kind)
