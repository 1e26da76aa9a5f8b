"""Answer a task's question, or decide an approval or a request for a host.

`yes` and `no` decide one. `always` allows a tool for the rest of the session, and adds a host to
the agent's policy. `project` adds a host to .ctx/project.toml. Any other text is a no, with words
for the agent.
"""

import argparse

from cortexfs.host.console import warn
from cortexfs.operations import tasks
from cortexfs.operations.task_names import find_task
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="NAME", help="the task; ctx task show prints its question")
    memory_args.add_text(parser)


def run(args: argparse.Namespace) -> None:
    if warning := tasks.answer(find_task(args.task), memory_args.text_of(args.text)):
        warn(warning)
