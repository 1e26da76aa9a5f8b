"""Show and undo what a run changed, for `ctx agent diff`, `ctx agent undo` and the REPL."""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

from cortexfs.abi.errors import CtxError
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.checkpoint import never_scanned
from cortexfs.checkpoints import database, undo
from cortexfs.checkpoints.changes import Change, between, patch
from cortexfs.checkpoints.database import CheckpointDatabase, RunSpan
from cortexfs.checkpoints.scan import scan
from cortexfs.host.console import say, warn
from cortexfs.sandbox.workspace import check_unmoved
from ctxtool.common import session_args
from ctxtool.common.output import add_json, show_json

_COLOURS = {"+": "32", "-": "31", "@": "36", "d": "1"}


def add_run(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    parser.add_argument("--run", dest="id", default="", help="default: the last run with changes")
    add_json(parser)


def _workspace(agent: AgentDefinition, args: argparse.Namespace) -> str:
    """Return the named session's workspace, or else the nearest one above with checkpoints."""
    if args.session is not None:
        session = session_args.agent_sessions(args)[1].existing(args.session)
        if workspace := session.get("workspace"):
            check_unmoved(workspace)
        return workspace
    here = PurePosixPath(os.getcwd())
    folders = map(str, (here, *here.parents))
    known = (path for path in folders if os.path.exists(database.path_of(agent.instance, path)))
    return next(known, "")


@contextmanager
def _selected_run(
    args: argparse.Namespace,
) -> Iterator[tuple[AgentDefinition, CheckpointDatabase, RunSpan] | None]:
    """Yield the agent, its checkpoints and the run that the arguments select, or None."""
    agent = session_args.agent_sessions(args)[0]
    workspace = _workspace(agent, args)
    if not workspace or not os.path.exists(database.path_of(agent.instance, workspace)):
        yield None
        return
    with database.open_database(agent.instance, workspace) as checkpoints:
        own = (span for span in checkpoints.spans() if span.agent == agent.name)
        found = (s for s in own if args.session in (None, s.session) and args.id in ("", s.id))
        span = next(found, None)
        yield span and (agent, checkpoints, span)


def _no_record(args: argparse.Namespace) -> CtxError:
    which = f"the run {args.id} of {args.agent}" if args.id else args.agent
    return CtxError("ENODATA", f"there is no record that {which} changed this workspace")


def _describe(span: RunSpan) -> str:
    what = f"the undo of {span.undoes}" if span.undoes else f"the run {span.id}"
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(span.time))
    return one_line(f"{what} ({span.agent}/{span.session}, {when})")


def _is_running(agent: AgentDefinition, span: RunSpan) -> bool:
    status = session_args.status_of(agent)
    runs = status.runs if status else []
    return span.after is None and any(run.session == span.session for run in runs)


def _row(change: Change) -> dict[str, object]:
    entry = change.new or change.old
    row = {"path": change.name, "change": change.how, "kind": entry.kind if entry else ""}
    return {**row, "covered": not change.uncovered}


def _warn_uncovered(uncovered: list[Change]) -> None:
    for change in uncovered[:10]:
        warn(f"not covered, as it is {change.uncovered}: {one_line(change.name)} was {change.how}")
    if uncovered[10:]:
        warn(f"and {len(uncovered) - 10} more")


def _print_patch(data: bytes) -> None:
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(data)
        return
    for line in os.fsdecode(data).split("\n")[:-1]:
        colour = "" if os.environ.get("NO_COLOR") else _COLOURS.get(line[:1], "")
        print(f"\x1b[{colour}m" if colour else "", end="")
        say(line.removesuffix("\r"), end="\x1b[m\n" if colour else "\n")


def show_diff(args: argparse.Namespace) -> None:
    with _selected_run(args) as selected:
        if selected is None:
            if args.id:
                raise _no_record(args)
            show_json({"run": None, "changes": []}) if args.json else warn(_no_record(args).cause)
            return
        agent, checkpoints, span = selected
        after = span.after or scan(checkpoints, span.rules, never_scanned(agent.instance))[0]
        changes = list(between(checkpoints, span.before, after))
        # Print after closing the database: a pager may block, and runs need its lock.
        wants_patch = not (args.json or args.stat)
        patches = [patch(checkpoints, change) for change in changes if wants_patch]
    if args.json:
        show_json({"run": span.id, "session": span.session, "changes": list(map(_row, changes))})
        return
    if sys.stderr.isatty():
        warn(f"changes of {_describe(span)}")
    for change in changes if args.stat else ():
        say(f"{change.how:<8}{one_line(change.name, 4096)}")
    for data in patches:
        _print_patch(data)
    _warn_uncovered([change for change in changes if change.uncovered])


def _tell_the_model(args: argparse.Namespace, span: RunSpan, steps: list[Change]) -> None:
    """Tell the model about the undo, so that it does not assume its edits still exist."""
    session = session_args.agent_sessions(args)[1].session(span.session)
    if steps and session.exists():
        what = "their last undo" if span.undoes else "the changes of one of your runs"
        names = one_line(", ".join(step.name for step in steps), 1000)
        notice = f"[The user undid {what}, in: {names}]"
        session.save("asides", [*session.pending_notices(), notice])


def undo_run(args: argparse.Namespace) -> None:
    with _selected_run(args) as selected:
        if selected is None:
            raise _no_record(args)
        agent, checkpoints, span = selected
        if _is_running(agent, span):
            raise CtxError("EBUSY", "that run is still going on", f"ctx agent cancel {agent.name}")
        skipped = never_scanned(agent.instance)
        now, _ = scan(checkpoints, span.rules, skipped)
        if span.after is None:
            warn("a crash interrupted that run, so all changes since its start count as its own")
            checkpoints.finish(span.number, now)
        changes = list(between(checkpoints, span.before, span.after or now))
        plan = undo.plan(checkpoints, changes, now, args.force)
        if plan.conflicts and not args.keep_mine:
            names = one_line(", ".join(change.name for change in plan.conflicts), 400)
            raise CtxError(
                "EBUSY",
                f"nothing was undone, since these were changed by the run and again later: {names}",
                "undo the rest with --keep-mine, or these too with --force",
            )
        if not args.dry_run:
            who = (os.urandom(8).hex(), agent.name, span.session)
            number = checkpoints.begin(who, span.rules, now, undoes=span.id)
            # Commit the current files before replacing any, so that this undo can be undone.
            checkpoints.db.commit()
            checkpoints.db.execute("begin immediate")
            undo.apply_steps(checkpoints, plan.steps)
            checkpoints.finish(number, scan(checkpoints, span.rules, skipped)[0])
            _tell_the_model(args, span, plan.steps)
    if args.json:
        left = [change.name for change in (*plan.conflicts, *plan.uncovered)]
        show_json({"run": span.id, "changes": list(map(_row, plan.steps)), "left": left})
        return
    for step in plan.steps:
        say(f"{'restored' if step.new else 'removed ':<9}{one_line(step.name, 4096)}")
    for change in plan.conflicts:
        warn(f"left as it is now: {one_line(change.name)}")
    _warn_uncovered(plan.uncovered)
    done = "would undo" if args.dry_run else "undid"
    again = "; undo again to restore its changes" if plan.steps and not args.dry_run else ""
    say(f"{done} {_describe(span)}{again}")
