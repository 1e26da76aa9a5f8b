"""Showing and taking back what a run changed, for `ctx agent diff`, `undo` and the REPL."""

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
    parser.add_argument("--run", dest="id", default="", help="instead of the last that changed it")
    add_json(parser)


def _workspace(agent: AgentDefinition, args: argparse.Namespace) -> str:
    """Never another project's, unless a session is named."""
    if args.session is not None:
        if workspace := session_args.shelf_of(args)[1].existing(args.session).get("workspace"):
            check_unmoved(workspace)
        return workspace
    here = PurePosixPath(os.getcwd())
    folders = map(str, (here, *here.parents))
    return next(
        (one for one in folders if os.path.exists(database.path_of(agent.instance, one))), ""
    )


@contextmanager
def _chosen(
    args: argparse.Namespace,
) -> Iterator[tuple[AgentDefinition, CheckpointDatabase, RunSpan] | None]:
    agent = session_args.shelf_of(args)[0]
    workspace = _workspace(agent, args)
    if not workspace or not os.path.exists(database.path_of(agent.instance, workspace)):
        yield None
        return
    with database.opened(agent.instance, workspace) as kept:
        own = (span for span in kept.spans() if span.agent == agent.name)
        found = (s for s in own if args.session in (None, s.session) and args.id in ("", s.id))
        span = next(found, None)
        yield span and (agent, kept, span)


def _nothing(args: argparse.Namespace) -> CtxError:
    which = f"the run {args.id} of {args.agent}" if args.id else args.agent
    return CtxError("ENODATA", f"there is no record that {which} changed this workspace")


def _describe(span: RunSpan) -> str:
    what = f"the undo of {span.undoes}" if span.undoes else f"the run {span.id}"
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(span.time))
    return one_line(f"{what} ({span.agent}/{span.session}, {when})")


def _is_running(agent: AgentDefinition, span: RunSpan) -> bool:
    runs = session_args.published(agent).get("runs", ())
    return span.after is None and any(run["session"] == span.session for run in runs)


def _row(change: Change) -> dict[str, object]:
    entry = change.new or change.old
    kind = entry.kind if entry else ""
    return {
        "path": change.name,
        "change": change.how,
        "kind": kind,
        "covered": not change.uncovered,
    }


def _warn_of(uncovered: list[Change]) -> None:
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
        print(f"\x1b[{colour}m" * bool(colour), end="")
        say(line.removesuffix("\r"), end="\x1b[m\n" if colour else "\n")


def show_diff(args: argparse.Namespace) -> None:
    with _chosen(args) as chosen:
        if chosen is None:
            if args.id:
                raise _nothing(args)
            show_json({"run": None, "changes": []}) if args.json else warn(_nothing(args).cause)
            return
        agent, kept, span = chosen
        after = span.after or scan(kept, span.rules, never_scanned(agent.instance))[0]
        changes = list(between(kept, span.before, after))
        # Printing may wait on a pager, and a run must not wait for that.
        patches = [] if args.json or args.stat else [patch(kept, change) for change in changes]
    if args.json:
        show_json({"run": span.id, "session": span.session, "changes": list(map(_row, changes))})
        return
    if sys.stderr.isatty():
        warn(f"changes of {_describe(span)}")
    for change in changes if args.stat else ():
        say(f"{change.how:<8}{one_line(change.name, 4096)}")
    for data in patches:
        _print_patch(data)
    _warn_of([change for change in changes if change.uncovered])


def _tell_the_model(args: argparse.Namespace, span: RunSpan, steps: list[Change]) -> None:
    """Else it would go on from files that are no longer there."""
    session = session_args.shelf_of(args)[1].session(span.session)
    if steps and session.exists():
        what = "their last undo" if span.undoes else "the changes of one of your runs"
        names = one_line(", ".join(step.name for step in steps), 1000)
        session.save(
            "asides", [*session.pending_notices(), f"[The user took back {what}, in: {names}]"]
        )


def take_back(args: argparse.Namespace) -> None:
    with _chosen(args) as chosen:
        if chosen is None:
            raise _nothing(args)
        agent, kept, span = chosen
        if _is_running(agent, span):
            raise CtxError("EBUSY", "that run is still going on", f"ctx agent cancel {agent.name}")
        skipped = never_scanned(agent.instance)
        now, _ = scan(kept, span.rules, skipped)
        if span.after is None:
            warn("a crash cut that run off, so all changes since its start count as its own")
            kept.finish(span.number, now)
        changes = list(between(kept, span.before, span.after or now))
        plan = undo.plan(kept, changes, now, args.force)
        if plan.conflicts and not args.keep_mine:
            names = one_line(", ".join(change.name for change in plan.conflicts), 400)
            raise CtxError(
                "EBUSY",
                f"nothing was undone, since these were changed by the run and again later: {names}",
                "undo the rest with --keep-mine, or these too with --force",
            )
        if not args.dry_run:
            who = (os.urandom(8).hex(), agent.name, span.session)
            number = kept.begin(who, span.rules, now, undoes=span.id)
            # What is there now must be safe before any of it is replaced.
            kept.db.commit()
            kept.db.execute("begin immediate")
            undo.carry_out(kept, plan.steps)
            kept.finish(number, scan(kept, span.rules, skipped)[0])
            _tell_the_model(args, span, plan.steps)
    if args.json:
        left = [change.name for change in (*plan.conflicts, *plan.uncovered)]
        show_json({"run": span.id, "changes": list(map(_row, plan.steps)), "left": left})
        return
    for step in plan.steps:
        say(f"{'restored' if step.new else 'removed ':<9}{one_line(step.name, 4096)}")
    for change in plan.conflicts:
        warn(f"left as it is now: {one_line(change.name)}")
    _warn_of(plan.uncovered)
    done = "would take back" if args.dry_run else "took back"
    again = "; undo again to return to it" if plan.steps and not args.dry_run else ""
    say(f"{done} {_describe(span)}{again}")
