"""Send a task on, with the same program and conversation, and return.

Without TEXT, its patch opens in $VISUAL or $EDITOR. Write each comment on new lines below the line
that it is about, and the agent gets it with its file, line and code. The task keeps its options,
apart from those that you give here.
"""

import argparse
import os
import subprocess
import tempfile

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.requests import RunOptions
from cortexfs.abi.run_flags import add_run_flags, run_options
from cortexfs.abi.text import decode, plural
from cortexfs.host.console import decode_input, warn
from cortexfs.operations import tasks
from cortexfs.operations.diff import diff
from cortexfs.operations.patch_comments import as_reply, find_comments
from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.task_names import TaskId, find_task
from ctxtool.common import memory_args

_HEAD = """\
# Write each comment on new lines below the line that it is about.
# What you write above the first file is about the whole change.
# If you write nothing, nothing is sent.

"""


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="NAME", help="the task")
    parser.add_argument("text", nargs="*", metavar="TEXT", help="the text, or - for standard input")
    add_run_flags(parser)
    parser.set_defaults(trailing="text")


def _comment_in_editor(task: TaskId, options: RunOptions) -> None:
    original = _HEAD + decode(diff(SessionRef(*task), kind="text").patch)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    fd, path = tempfile.mkstemp(prefix=f"{task.session}-", suffix=".diff")
    with open(fd, "wb") as file:
        file.write(original.encode())
    # As for git, the variable is a shell command.
    status = subprocess.run(["sh", "-c", f'{editor} "$@"', editor, path]).returncode
    with open(path, "rb") as saved:
        comments = find_comments(original, decode_input(saved.read(), path))
    try:
        if status:
            raise CtxError("EIO", f"the editor {editor} exited with status {status}")
        if not comments:
            raise invalid("you wrote no comment, so nothing was sent")
        tasks.reply(task, as_reply(comments), options)
    except BaseException:
        if comments:
            warn(f"nothing was sent; your comments are kept in {path}")
        else:
            os.unlink(path)
        raise
    os.unlink(path)
    warn(f"sent {plural(len(comments), 'comment')} to {task.session}")


def run(args: argparse.Namespace) -> None:
    task, options = find_task(args.task), RunOptions(**run_options(args))
    if args.text:
        tasks.reply(task, memory_args.text_of(args.text), options)
    else:
        _comment_in_editor(task, options)
