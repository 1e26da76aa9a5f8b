"""Take back a run, an apply or an earlier undo: in the real tree, or in a private copy."""

from contextlib import suppress
from functools import partial

from cortexfs.abi.errors import CtxError, explain
from cortexfs.agents.sessions import run_records
from cortexfs.checkpoints.database import REWIND_PREFIX, Change, RunSpan
from cortexfs.copies import applying
from cortexfs.copies.changes import check_synced
from cortexfs.copies.record import look_at, open_copy
from cortexfs.copies.store import WorkspaceCopy, by_session
from cortexfs.memory import conclusions
from cortexfs.operations.repositories import joined_undos, spans_across
from cortexfs.operations.results import Undone, names, refusal
from cortexfs.operations.selection import RunPlace, Selection, describe_span, waits
from cortexfs.operations.sessions import SessionRef, check_idle


def _tell_the_model(
    selection: Selection, place: RunPlace, span: RunSpan, steps: list[Change]
) -> None:
    """Tell the model about the undo, so that it does not assume its edits still exist."""
    session = selection.sessions.session(span.session)
    if steps and session.exists() and (place.copy or not session.settings().copy):
        is_redo = span.undoes and not span.is_unfinished_undo
        what = "their last undo" if is_redo else "the changes of one of your runs"
        session.add_notice(f"The user undid {what}, in: {names((s.path for s in steps), 1000)}")


def _note_outcome(selection: Selection, copy: WorkspaceCopy) -> None:
    """Correct the runs' outcome after an apply was undone, or such an undo was."""
    session = selection.sessions.session(copy.session)
    with suppress(OSError):
        if waits(copy):
            conclusions.withdraw(selection.instance, copy.id)
            run_records.forget_apply(session)
        else:
            conclusions.release(selection.instance, copy.id)
            run_records.note_outcome(session, "applied")


def _finish(
    selection: Selection, place: RunPlace, record: RunSpan, steps: list[Change], left: set[bytes]
) -> None:
    """End an undo, but first update the session's copy, so that a kill between them loses nothing.

    The checkpoints must be closed, because an apply locks them after it has locked the copy.
    """
    copy = owner = by_session(selection.instance, record.agent).get(record.session)
    if owner:
        copy = next((c for c in owner.companions() if c.workspace == place.workspace), owner)
    if owner and copy and copy.is_made and not place.copy:
        with open_copy(copy) as db:
            was_apply = record.undoes in db.record.moves
            applying.note_undo(db, record.undoes, record.id, steps, left)
        if was_apply:
            _note_outcome(selection, owner)
    with place.open() as checkpoints:
        checkpoints.finish(record.number, record.before)


def undo(
    ref: SessionRef,
    *,
    run: str = "",
    keep_mine: bool = False,
    force: bool = False,
    dry_run: bool = False,
    tells_model: bool = True,
) -> Undone:
    """Undo the run of that id, or else the last one that changed something here.

    If someone else may have changed one of its files, this raises CtxError and changes nothing.
    `keep_mine` then undoes the other files, and `force` all of them.
    """
    one = partial(_undo_one, keep_mine=keep_mine, force=force, tells_model=tells_model)
    parts = [] if ref.repository else spans_across(ref, run)
    if not parts:
        return one(ref, run, dry_run=dry_run)
    if not dry_run:
        if _is_latest_rewind(span := parts[0][1]):  # That is undone in all of them at once.
            return one(parts[0][0].ref, span.id, dry_run=False)
        for part, span in parts:
            one(part.ref, span.id, dry_run=True)
    return joined_undos([(p.prefix, one(p.ref, span.id, dry_run=dry_run)) for p, span in parts])


def _is_latest_rewind(span: RunSpan) -> bool:
    if not span.undoes.startswith(REWIND_PREFIX):
        return False
    from cortexfs.operations import rewind

    return rewind.is_latest((span.agent, span.session), span.undoes)


def _undo_one(
    ref: SessionRef, run: str, *, keep_mine: bool, force: bool, dry_run: bool, tells_model: bool
) -> Undone:
    selection = Selection(ref)
    if not (place := selection.run(run)):
        raise selection.no_record(run)
    if not dry_run and _is_latest_rewind(place.span):  # The conversation comes back too.
        from cortexfs.operations.rewind import undo_rewind

        task = place.span.agent, place.span.session
        return undo_rewind(task, keep_mine=keep_mine, force=force).files
    if place.copy:
        place.copy.check_kept()
        check_idle(place.copy.agent, selection.sessions.session(place.copy.session))
        look_at(place.copy, check_synced)
    with selection.history(place) as (history, span):
        if span in history.alive:
            raise CtxError("EBUSY", "that run is still going on", f"ctx agent cancel {span.agent}")
        if not dry_run:
            history.recover(span)
        plan = history.plan(span, force)
        if plan.conflicts and not keep_mine:
            raise refusal(plan)
        planned = len(plan.steps)
        if not dry_run:
            try:
                record = history.carry_out(span, plan)
            except OSError as error:
                cause = f"the undo stopped halfway: {explain(error).cause}"
                raise CtxError("EIO", cause, "correct that, and undo again to finish") from None
            steps = history.changes(record).changes
            if tells_model:
                _tell_the_model(selection, place, span, steps)
    if not dry_run:
        _finish(selection, place, record, steps, {change.path for change in plan.conflicts})
    where = " in its private copy" if place.copy else ""
    return Undone.of(span, plan, describe_span(span) + where, planned)
