"""Print changes to files: as a patch, as a list, or as rows of JSON."""

import argparse
import os
import sys

from cortexfs.abi.text import one_line
from cortexfs.host.console import say, warn
from cortexfs.operations.results import ChangedPath, LeftInCopy, Synced, names, with_reasons
from ctxtool.common.printing import show_json

_COLOURS = {"+": "32", "-": "31", "@": "36", "d": "1"}


def add_paths(parser: argparse.ArgumentParser, verb: str) -> None:
    text = f"{verb} only these files and folders"
    parser.add_argument("paths", nargs="*", metavar="PATH", help=text)
    parser.set_defaults(trailing="paths")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", dest="id", default="", help="default: the last run with changes")


def row_of(change: ChangedPath) -> dict[str, object]:
    row = {"path": change.path, "change": change.change, "kind": change.kind}
    return {**row, "covered": not change.uncovered}


def print_list(changes: list[ChangedPath], marked: list[str]) -> None:
    for change in changes:
        how = "marked" if change.path in marked else change.change
        say(f"{how:<8}{one_line(change.path, 4096)}")


def print_patch(data: bytes) -> None:
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(data)
        return
    for line in os.fsdecode(data).split("\n")[:-1]:
        colour = "" if os.environ.get("NO_COLOR") else _COLOURS.get(line[:1], "")
        print(f"\x1b[{colour}m" if colour else "", end="")
        say(line.removesuffix("\r"), end="\x1b[m\n" if colour else "\n")


def warn_lost(lost: list[ChangedPath]) -> None:
    for change in lost[:10]:
        what = f"{one_line(change.path)} was {change.change}"
        warn(f"undo cannot bring this back, as it is {change.uncovered}: {what}")
    if lost[10:]:
        warn(f"nor these {len(lost) - 10}: {names(change.path for change in lost[10:])}")


def warn_autorun(paths: list[str]) -> None:
    if paths:
        listed = names(paths, 4096)
        warn(f"read these, as git, an editor or a coding agent runs what they say: {listed}")


def warn_left_out(left: LeftInCopy) -> None:
    """Name what a private copy holds, and an apply leaves out."""
    if left.ignored:
        listed = names(left.ignored)
        warn(f"left out, as git ignores them (apply takes them with --ignored): {listed}")
    if left.refused:
        warn(f"never applied: {with_reasons(left.refused)}")
    if left.commits:
        listed = names(left.commits)
        warn(f"only the copy has the commits on {listed} (apply --branch B takes a branch's)")


def warn_reverted(left: LeftInCopy) -> None:
    if left.reverted:
        warn(f"the agent has taken back your uncommitted work in: {names(left.reverted)}")


def show_sync(agent: str, result: Synced, as_json: bool) -> int:
    with_files = [change for change in result.changes if change.has_file]
    if as_json:
        rows = list(map(row_of, with_files))
        show_json({"changes": rows, "conflicts": result.conflicts, "kept": result.kept})
        return int(bool(result.conflicts))
    print_list(with_files, result.marked)
    if result.kept:
        warn(f"ignored by git, and kept as the agent has changed them: {names(result.kept)}")
    say(f"synced the copy of {agent}/{result.session}")
    if result.conflicts:
        warn(f"conflicts are left in the copy: {with_reasons(result.conflicts)}")
        warn("the agent is told of them with its next message; apply once they are resolved")
    return int(bool(result.conflicts))
