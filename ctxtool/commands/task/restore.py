"""Have the work of dropped tasks back, within a week."""

import argparse

from cortexfs.host.console import say
from cortexfs.operations.drop import restore
from cortexfs.operations.task_names import find_tasks


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tasks", nargs="+", metavar="NAME", help="tasks or groups")


def run(args: argparse.Namespace) -> None:
    for task in find_tasks(args.tasks):
        say(f"restored {task.session}" if restore(task) else f"{task.session} was not dropped")
