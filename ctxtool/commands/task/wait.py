"""Wait until all the tasks have ended or one asks, and list them.

The status is 0 if all are done and no check has failed, and otherwise 1.
"""

import argparse
import os

from cortexfs.operations import tasks
from cortexfs.operations.task_list import list_tasks
from cortexfs.operations.task_names import find_tasks
from ctxtool.common.task_output import show_tasks


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", nargs="*", metavar="NAME", help="tasks or groups (default: all that ls lists)")
    add("--timeout", type=float, metavar="SECONDS", help="give up with status 69")
    add("--json", action="store_true", help="print one JSON object on each line")
    parser.set_defaults(trailing="tasks")


def run(args: argparse.Namespace) -> int:
    named = find_tasks(args.tasks) or [task.id for task in list_tasks(project=os.getcwd())]
    found = tasks.wait(named, args.timeout)
    show_tasks(args, found)
    return int(any(t.state not in ("done", "idle") or t.check == "failed" for t in found))
