"""Start a task in a private copy of this project, print its name, and return.

It goes on when you close the terminal. With several --with, each makes its own attempt from the
same starting point: they are named NAME-1, NAME-2 and so on, and NAME stands for all of them.
"""

import argparse

from cortexfs.abi.names import DEFAULT_AGENT
from cortexfs.abi.requests import RunOptions
from cortexfs.abi.run_flags import add_run_flags, run_options
from cortexfs.host.console import warn
from cortexfs.operations.new_tasks import new_tasks
from cortexfs.operations.task_copies import warnings_for
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="a name for the task")
    memory_args.add_text(parser)
    text = "an agent, or claude, codex, opencode or aider, and its model (default: coder)"
    add("--with", dest="workers", action="append", default=[], metavar="WHO[@MODEL]", help=text)
    text = "whose sandbox and policy a coding agent gets (coder)"
    add("--agent", default=DEFAULT_AGENT, metavar="NAME", help=text)
    add("--workspace", default="", metavar="DIR", help="instead of the git root or this directory")
    add_run_flags(parser)
    parser.set_defaults(trailing="text")


def run(args: argparse.Namespace) -> None:
    text, options = memory_args.text_of(args.text), RunOptions(**run_options(args))
    started = new_tasks(
        args.name, text, args.workers, options, agent=args.agent, workspace=args.workspace
    )
    for warning in warnings_for(started):
        warn(warning)
    for task in started:
        print(task.session)
