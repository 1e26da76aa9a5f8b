"""Print the folder that holds a task's files. What you save there is part of its change."""

import argparse

from cortexfs.operations.copies import path
from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.task_names import find_task


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="NAME", help="the task")
    summary = "the copy of this further repository"
    parser.add_argument("--repository", default="", metavar="DIR", help=summary)


def run(args: argparse.Namespace) -> None:
    print(path(SessionRef(*find_task(args.task)), args.repository))
