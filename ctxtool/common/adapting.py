"""Run an adapter for another coding agent, for `ctx adapt` and `ctx init`."""

import difflib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.adapters import installing, instruction_files, wanted_edits
from cortexfs.adapters.installing import AppliedEdit
from cortexfs.guard import actions, client, database, guarded_files
from cortexfs.host.console import say, warn
from cortexfs.sandbox import workspace_paths
from cortexfs.service.instance import Instance


def project_of(instance: Instance) -> str:
    """Return the root of the project around the current directory."""
    try:
        return workspace_paths.workspace_for(instance, os.getcwd())
    except CtxError as error:
        if error.code != "EACCES":
            raise
        raise invalid(f"{os.getcwd()} is not a project", "cd to one") from None


@contextmanager
def _unguarded(instance: Instance, path: str) -> Iterator[None]:
    """Suspend the guard on a file, which would otherwise repair our removal as damage."""
    file, had_rule = None, False
    if os.path.exists(database.path_of(instance)):
        with database.open_database(instance) as db:
            file, had_rule = db.files(path).get(path), path in db.rules()
            if file and file.is_watched:
                actions.remove(db, path, purge=False)
    if not file or not file.is_watched:
        yield
        return
    try:
        client.catch_up(instance)
        yield
    finally:
        if content := guarded_files.read(path):
            with database.open_database(instance) as db:
                if had_rule:
                    db.add_rule(path, file.root)
                actions.accept(db, file, content, "edited", "by ctx adapt")
            client.catch_up(instance)


def adapt(
    instance: Instance, name: str, project: str, *, remove: bool = False, dry_run: bool = False
) -> list[AppliedEdit]:
    """Add CortexFS to a coding agent's files, or remove it, and return the edits."""
    repairs = [] if remove else repair(instance, project, dry_run=dry_run)
    adaptation = installing.Adaptation(name, project, dry_run, partial(_unguarded, instance))
    return repairs + adaptation.run(
        wanted_edits.plan(instance, name, project, remove=remove), remove=remove
    )


def repair(instance: Instance, project: str, *, dry_run: bool = False) -> list[AppliedEdit]:
    """Remove an instruction file of ours that hides the project's, and put its block elsewhere."""
    if not (hiding := instruction_files.hiding(project)):
        return []
    unguarded = partial(_unguarded, instance)
    steps, names = installing.Adaptation("", project, dry_run, unguarded).unhide(hiding)
    if not dry_run:
        for name in names:
            adaptation = installing.Adaptation(name, project, dry_run, unguarded)
            steps += adaptation.run(wanted_edits.plan(instance, name, project), remove=False)
    return steps


def repair_all(instance: Instance) -> None:
    """Repair every project that this user has adapted, and say so."""
    for project in sorted(installing.read_backup_log().projects()):
        for step in repair(instance, project):
            if step.outcome == "removed" and step.reason:
                warn(f"removed {project}/{step.path}, which ctx adapt had made: {step.reason}")


def report_edits(steps: list[AppliedEdit], *, dry_run: bool = False) -> int:
    """Print the edits, and return the exit status: 1 if any file was skipped."""
    for step in steps:
        if step.outcome == "skipped":
            warn(f"{step.path} is left alone: {step.reason}")
        elif step.outcome != "unchanged" or step.reason:
            outcome = "kept" if step.outcome == "unchanged" else step.outcome
            verb = f"would be {outcome}" if dry_run else outcome
            say(f"{verb} {step.path}: {step.reason}".removesuffix(": "))
        if dry_run:
            lines = difflib.unified_diff(step.before.splitlines(), step.after.splitlines(), n=0)
            for line in list(lines)[2:]:
                if not line.startswith("@"):
                    say(f"    {line}")
    if all(step.outcome == "unchanged" for step in steps):
        say("nothing to change")
    return int(any(step.outcome == "skipped" for step in steps))
