"""Stop tasks, and drop their work. `ctx task restore` has it back for a week."""

import argparse

from cortexfs.host.console import say
from cortexfs.operations.drop import drop
from cortexfs.operations.task_list import describe
from cortexfs.operations.task_names import find_tasks


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tasks", nargs="+", metavar="NAME", help="tasks or groups")


def run(args: argparse.Namespace) -> None:
    named = find_tasks(args.tasks)
    taken = {task.id for task in describe(named) if task.outcome == "applied" and not task.files}
    for task in named:
        dropped, name = drop(task), task.session
        if task in taken:
            say(f"{name} has been taken, and its work stays in your files")
            continue
        what = f"stopped and dropped {name}" if dropped.was_running else f"dropped {name}"
        if dropped.work == "none":
            say(f"dropped {name}, which had not started")
        elif dropped.work == "kept":
            say(f"{what}; for a week, you can have it back: ctx task restore {name}")
        else:
            say(f"{what}; its changes stay in your files, unless you run: ctx task rewind {name} 0")
