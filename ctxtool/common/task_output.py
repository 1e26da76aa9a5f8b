"""Print tasks, in the same terms for every command that lists them."""

import argparse
import json
import os
import sys
from collections.abc import Sequence

from cortexfs.abi.text import one_line
from cortexfs.host.console import say, warn
from cortexfs.operations.task_list import ListedTask
from ctxtool.common.printing import table_lines

_MIN_WORDS = 20
_MAX_WARNINGS = 5


def _cost(task: ListedTask) -> str:
    if task.cost is None:
        return "?"
    mark = "~" if task.is_cost_reported else ""
    return f"{mark}{task.cost:.2f}{'+' if task.is_cost_lower_bound else ''}"


def task_lines(tasks: Sequence[ListedTask], width: int = 0) -> list[str]:
    """Return a table of tasks. With a `width`, their last words are cut to fit."""
    rows = []
    has_projects = len({task.project for task in tasks}) > 1
    for task in tasks:
        row = {"task": task.name}
        if has_projects:
            row["project"] = os.path.basename(task.project)
        row |= {"with": task.program or task.agent, "state": task.shown_state()}
        row["check"] = "FAILED" if task.check == "failed" else task.check or ""
        row["change"] = task.change()
        row["merges"] = "CONFLICT" if task.merges == "conflict" else task.merges or ""
        rows.append(row | {"cost": _cost(task), "last words": "."})
    if not (lines := table_lines(rows, empty="")):
        return []
    start = lines[0].index("LAST WORDS")
    room = max(_MIN_WORDS, width - start - 1) if width else 300
    pairs = zip(lines[1:], tasks, strict=True)
    return [lines[0], *((line[:-1] + one_line(t.last_words, room)).rstrip() for line, t in pairs)]


def _warn_of_overlaps(tasks: Sequence[ListedTask]) -> None:
    by_file: dict[str, dict[str, None]] = {}
    for task in tasks:
        for path in {path for paths in (task.overlaps or {}).values() for path in paths}:
            by_file.setdefault(path, {})[task.name] = None
    by_names: dict[str, list[str]] = {}
    for path, names in sorted(by_file.items()):
        by_names.setdefault(" and ".join(sorted(names)), []).append(path)
    for who, paths in list(by_names.items())[:_MAX_WARNINGS]:
        warn(f"warning: {one_line(who)} change the same files: {one_line(', '.join(paths))}")
    if len(by_names) > _MAX_WARNINGS:
        warn("warning: more tasks change the same files; see `overlaps` in --json")


def show_tasks(args: argparse.Namespace, tasks: Sequence[ListedTask]) -> None:
    """Print a table, or with --json one object on each line."""
    if args.json:
        for task in tasks:
            print(json.dumps(task._asdict()))
    elif tasks:
        width = os.get_terminal_size().columns if sys.stdout.isatty() else 0
        say("\n".join(task_lines(tasks, width)))
    _warn_of_overlaps(tasks)
