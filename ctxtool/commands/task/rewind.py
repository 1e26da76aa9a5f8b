"""Take a task's files and conversation back to one of its steps.

`ctx task show` lists the steps, and 0 is the start. Later steps keep their numbers, so you can also
go forward again. `ctx task reply` goes on from there.
"""

import argparse

from cortexfs.abi.errors import invalid
from cortexfs.host.console import say, warn
from cortexfs.operations.results import names
from cortexfs.operations.rewind import rewind, undo_rewind
from cortexfs.operations.task_names import find_task
from ctxtool.common import undo_output


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", metavar="NAME", help="the task")
    add("step", nargs="?", type=int, metavar="STEP", help="the last step to keep")
    add("--undo", action="store_true", help="go back to just before the last rewind")
    which = parser.add_mutually_exclusive_group().add_argument
    text = "for a task in the real tree, skip the files that you have changed since"
    which("--keep-mine", action="store_true", help=text)
    which("--force", action="store_true", help="rewind those files too")


def run(args: argparse.Namespace) -> int:
    if args.undo == (args.step is not None):
        raise invalid("give either a step or --undo", f"list the steps: ctx task show {args.task}")
    task = find_task(args.task)
    if args.undo:
        result = undo_rewind(task, keep_mine=args.keep_mine, force=args.force)
        done = f"undid the last rewind of {task.session}"
    else:
        result = rewind(task, args.step, keep_mine=args.keep_mine, force=args.force)
        done = f"rewound {task.session} to step {args.step}"
        done += f"; to undo that: ctx task rewind {task.session} --undo"
    undo_output.print_files(result.files)
    if result.conflicts:
        warn(f"that work conflicts with what a sync has brought since: {names(result.conflicts)}")
    say(done)
    return 0 if result.files.is_complete and not result.conflicts else 1
