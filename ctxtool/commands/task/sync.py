"""Merge your newer work into a task's copy.

Conflicts are left in it, and its agent is told of them with your next reply. The status is 1 if
there are any.
"""

import argparse

from cortexfs.operations.copies import sync
from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.task_names import find_task
from ctxtool.common import patches
from ctxtool.common.printing import add_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="NAME", help="the task")
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    task = find_task(args.task)
    return patches.show_sync(task.agent, sync(SessionRef(*task)), args.json)
