"""Give another coding agent this project's memory and skills. With no name, list those found.

It registers `ctx mcp serve`, adds a marked block of instructions, links the skills and sets up
hooks. It only adds to a file, and leaves alone one that it cannot parse.
"""

import argparse
import difflib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.adapters import apply, plan
from cortexfs.adapters.apply import AppliedEdit
from cortexfs.adapters.table import CODING_AGENTS
from cortexfs.guard import client, database, files, operations
from cortexfs.host.console import say, warn
from cortexfs.sandbox import workspace
from cortexfs.service.instance import Instance, locate, require
from ctxtool.common.memory_args import directory
from ctxtool.common.output import add_json, show_json, show_table


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "harness",
        nargs="?",
        choices=CODING_AGENTS,
        metavar="HARNESS",
        help=", ".join(CODING_AGENTS),
    )
    add("--dry-run", action="store_true", help="only show the changes")
    add("--remove", action="store_true", help="take out what was added")
    add_json(parser)


def project_of(instance: Instance) -> str:
    try:
        return workspace.around(instance, directory())
    except CtxError as error:
        if error.code != "EACCES":
            raise
        raise invalid(f"{directory()} is not a project", "cd to one") from None


@contextmanager
def _unguarded(instance: Instance, path: str) -> Iterator[None]:
    """Else the guard would take a removal for damage, and repair it."""
    file, had_rule = None, False
    if os.path.exists(database.path_of(instance)):
        with database.opened(instance) as kept:
            file, had_rule = kept.files(path).get(path), path in kept.rules()
            if file and file.is_watched:
                operations.remove(kept, path, purge=False)
    if not file or not file.is_watched:
        yield
        return
    try:
        client.catch_up(instance)
        yield
    finally:
        if content := files.read(path):
            with database.opened(instance) as kept:
                if had_rule:
                    kept.add_rule(path, file.root)
                operations.accept(kept, file, content, "edited", "by ctx adapt")
            client.catch_up(instance)


def adapt(
    instance: Instance, name: str, project: str, *, remove: bool = False, dry_run: bool = False
) -> list[AppliedEdit]:
    adaptation = apply.Adaptation(name, project, dry_run, partial(_unguarded, instance))
    return adaptation.run(plan.plan(instance, name, project, remove=remove), remove=remove)


def tell(steps: list[AppliedEdit], *, dry_run: bool = False) -> int:
    """Returns the exit status."""
    for step in steps:
        if step.outcome == "skipped":
            warn(f"{step.path} is left alone: {step.reason}")
        elif step.outcome != "unchanged" or step.reason:
            outcome = "kept" if step.reason else step.outcome
            say(f"{'would be ' * dry_run}{outcome} {step.path}: {step.reason}".removesuffix(": "))
        if dry_run:
            lines = difflib.unified_diff(step.before.splitlines(), step.after.splitlines(), n=0)
            for line in list(lines)[2:]:
                say(f"    {line}\n" * (line[0] != "@"), end="")
    if all(step.outcome == "unchanged" for step in steps):
        say("nothing to change")
    return int(any(step.outcome == "skipped" for step in steps))


def _list(args: argparse.Namespace) -> None:
    try:
        project = project_of(locate())
    except CtxError:
        project = directory()
    done = apply.read_backup_log()
    rows = [
        {
            "harness": name,
            "found": plan.signs_of(name, project),
            "adapted": done.has(apply.user_of(name, project)),
        }
        for name in CODING_AGENTS
    ]
    show_table(args, rows)


def run(args: argparse.Namespace) -> int:
    if not args.harness:
        if args.remove or args.dry_run:
            raise invalid("name the harness", f"one of: {', '.join(CODING_AGENTS)}")
        _list(args)
        return 0
    project = project_of(instance := require())
    steps = adapt(instance, args.harness, project, remove=args.remove, dry_run=args.dry_run)
    if args.json:
        show_json([{"path": s.path, "outcome": s.outcome, "reason": s.reason} for s in steps])
        return int(any(step.outcome == "skipped" for step in steps))
    status = tell(steps, dry_run=args.dry_run)
    if (note := CODING_AGENTS[args.harness].note) and not (args.remove or args.dry_run):
        say(note)
    return status
