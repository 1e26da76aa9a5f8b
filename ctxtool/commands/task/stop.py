"""End a task's run, and keep what it has changed. `ctx task reply` sends it on."""

import argparse

from cortexfs.host.console import say
from cortexfs.operations import tasks
from cortexfs.operations.task_names import find_tasks


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tasks", nargs="+", metavar="NAME", help="tasks or groups")


def run(args: argparse.Namespace) -> None:
    for task in find_tasks(args.tasks):
        say(f"stopped {task.session}" if tasks.stop(task) else f"{task.session} was not running")
