"""Merge tasks into your files, in the order given, each only if its check passes on the result.

A conflict or a failed check changes nothing for that task, and the status is 1. With --branch, the
work goes onto a branch with its commits, and your files stay as they are.
"""

import argparse
import shlex

import msgspec

from cortexfs.abi.text import escape, plural
from cortexfs.host.console import say, warn
from cortexfs.operations.take import MAX_FIXES, Taken, take
from cortexfs.operations.task_names import find_task
from ctxtool.common import patches
from ctxtool.common.printing import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", nargs="+", metavar="NAME", help="the tasks")
    add("--branch", metavar="B", help="put the commits on this new branch instead")
    text = f"send a conflict or a failure back to the agent, up to {MAX_FIXES} times"
    add("--fix", action="store_true", help=text)
    add_json(parser)


def _print_failure(result: Taken, fix: bool) -> None:
    name = result.task.session
    if result.output.strip():
        say(escape(result.output.rstrip("\n")))
    warn(f"{name} was not taken: {result.reason}")
    if result.result == "failed" and not fix:
        warn(f"to have its agent mend that: ctx task take {name} --fix")
    elif result.result == "conflict" and not fix and "\n" not in result.reason:
        warn(f"to have its agent resolve that: ctx task take {name} --fix")


def _print_taken(result: Taken) -> None:
    agent, name = result.task
    if result.left:
        patches.warn_left_out(result.left)
    if result.result == "nothing":
        say(f"there is nothing to take from {name}: {result.reason}")
        return
    patches.warn_autorun(result.autorun)
    checked = "its check passed" if result.check else "it has no check"
    for branch in result.branches:
        commits = plural(branch.new_commits, "commit")
        where = f" of {branch.repository}" if branch.repository else ""
        say(f"took {name} onto the branch {branch.name}{where}, with {commits}; {checked}")
    if not result.branches:
        if result.left:
            patches.warn_reverted(result.left)
        patches.print_list([change for change in result.changes if change.has_file], [])
        say(f"took {name}; {checked}; to take it back: ctx agent undo {agent} -s {name}")


def run(args: argparse.Namespace) -> int:
    tasks, results = list(dict.fromkeys(map(find_task, args.tasks))), []
    for task in tasks:
        results.append(result := take(task, branch=args.branch, fix=args.fix, report=warn))
        if args.json:
            show_json(msgspec.to_builtins(result) | {"task": str(task)})
        elif result.is_ok:
            _print_taken(result)
        else:
            _print_failure(result, args.fix)
    named = {task.session for task in tasks}
    others = {name: None for result in results for name in result.others if name not in named}
    if others and not args.json:
        say(f"to drop the other attempts: ctx task drop {shlex.join(others)}")
    return 0 if all(result.is_ok for result in results) else 1
