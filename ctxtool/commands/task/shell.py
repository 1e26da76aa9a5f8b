"""Open a shell that sees what a task sees, also while the task works.

The shell has the task's private copy, mounts and network rules, in a sandbox of its own. It is not
a run of the task, and ends with your terminal. With a COMMAND, that is run in its place.
"""

import argparse
import os

from cortexfs.abi.errors import CtxError
from cortexfs.host.console import warn
from cortexfs.operations.task_names import find_task
from cortexfs.service import sockets
from cortexfs.service.instance import require
from cortexfs.terminal.command_client import CommandClient
from cortexfs.terminal.command_request import command_request, send_request


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="NAME", help="the task")
    text = "a command with its arguments (default: bash)"
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help=text)


def run(args: argparse.Namespace) -> int:
    instance, task, words = require(), find_task(args.task), args.command
    if words[:1] == ["--"]:
        words = words[1:]
    if not os.path.exists(f"{task.folder(instance)}/state"):
        remedy = f"try again once it works: ctx task ls {args.task}"
        raise CtxError("EAGAIN", f"{args.task} is queued, and has no files yet", remedy)
    request = command_request(words or ["bash"]) | {"session": task.session, "is_shell": True}
    if not words and os.isatty(0):
        warn(f"a shell in {args.task}; `exit` leaves it")
    with sockets.connect(instance.socket(f"agent/{task.agent}")) as runtime:
        return CommandClient(runtime, send_request(runtime, request)).run()
