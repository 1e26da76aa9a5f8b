"""List this project's tasks that are running, or that have something for you.

Those that need you come first. A check is stale once the files have changed since it ran.
"""

import argparse
import os
import sys

from cortexfs.host.console import warn
from cortexfs.operations.task_list import describe, list_tasks
from cortexfs.operations.task_names import find_tasks
from ctxtool.common.task_output import show_tasks


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", nargs="*", metavar="NAME", help="list these tasks or groups, whatever their state")
    add("--all", action="store_true", help="include the tasks that you have finished with")
    add("--all-projects", action="store_true", help="include every project")
    add("--json", action="store_true", help="print one JSON object on each line")
    parser.set_defaults(trailing="tasks")


def run(args: argparse.Namespace) -> None:
    if args.tasks:
        tasks = describe(find_tasks(args.tasks))
    else:
        project = "" if args.all_projects else os.getcwd()
        tasks = list_tasks(project=project, include_closed=args.all)
    show_tasks(args, tasks)
    if not (tasks or args.json) and sys.stderr.isatty():
        warn("no task is running or waiting here; start one: ctx task new NAME TEXT")
