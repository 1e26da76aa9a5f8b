"""Show a task's change, as a patch that git apply takes."""

import argparse

from cortexfs.operations.task_diff import task_diff
from cortexfs.operations.task_names import find_task
from ctxtool.common import diff_output, patches
from ctxtool.common.printing import add_json


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", metavar="NAME", help="the task")
    patches.add_paths(parser, "show")
    text = "show only what has changed since your last reply, without what a sync has brought"
    add("--since-reply", action="store_true", help=text)
    add("--stat", action="store_true", help="list only the changed files")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    task, kind = find_task(args.task), diff_output.patch_kind(args)
    found = task_diff(task, since_reply=args.since_reply, paths=args.paths, kind=kind)
    diff_output.print_diff(found, task.agent, args)
