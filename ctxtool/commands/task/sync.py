"""Merge your newer work into a task's copy.

Conflicts are left in it, and its agent is told of them with your next reply. The status is 1 if
there are any.
"""

import argparse

from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.task_names import find_task
from ctxtool.commands.agent import sync


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="NAME", help="the task")
    sync.add_options(parser)


def run(args: argparse.Namespace) -> int:
    return sync.show(SessionRef(*find_task(args.task)), args)
