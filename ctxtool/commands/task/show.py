"""Show what a task was told, its steps with the files that each changed, and its answer.

Showing a task that has ended and changed nothing takes it off the list.
"""

import argparse
from collections.abc import Iterator

import msgspec

from cortexfs.abi.text import one_line
from cortexfs.host.console import say
from cortexfs.operations import tasks
from cortexfs.operations.task_details import ShownStep, TaskDetails, details
from cortexfs.operations.task_names import find_task
from ctxtool.common.printing import add_json, show_json
from ctxtool.common.task_output import task_lines

_RESULT_LINES, _TEXT_LINES = 3, 12
_INDENT = " " * 6


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="NAME", help="the task")
    parser.add_argument("--full", action="store_true", help="shorten no message or result")
    add_json(parser)


def _marked(mark: str, text: str, limit: int | None) -> Iterator[str]:
    """Every line is marked, so that none can pose as ours."""
    lines = text.strip("\n").split("\n") if text.strip() else []
    if limit is None:
        yield from (f"{mark}{line}" for line in lines)
        return
    yield from (f"{mark}{line[:300]}" for line in lines[:limit])
    if len(lines) > limit:
        yield f"{mark}… {len(lines) - limit} more lines"


def _step_lines(step: ShownStep, *, is_full: bool, is_answer: bool) -> Iterator[str]:
    text_limit, result_limit = (None, None) if is_full else (_TEXT_LINES, _RESULT_LINES)
    for text in step.told:
        yield from ("", *_marked("> ", text, text_limit))
    lines = list(_marked(_INDENT, step.text, None if is_answer else text_limit))
    for call in step.calls:
        lines.append(f"{_INDENT}{call.summary}")
        lines += _marked(
            f"{_INDENT}{'!' if call.is_error else '|'} ", call.result or "", result_limit
        )
    if step.files:
        files = ", ".join(step.files)
        lines.append(f"{_INDENT}changed: {files if is_full else one_line(files, 400)}")
    if step.is_rewound:
        lines.append(f"{_INDENT}(taken back by a rewind)")
    first, *rest = lines or [_INDENT]
    yield f"{step.number:>4}  {first.removeprefix(_INDENT)}".rstrip()
    yield from rest


def _lines(found: TaskDetails, *, is_full: bool) -> Iterator[str]:
    task = found.task
    yield from task_lines([task], 100)
    for step in found.steps:
        is_answer = bool(found.answer) and step is found.steps[-1]
        yield from _step_lines(step, is_full=is_full, is_answer=is_answer)
    for text in found.unanswered:
        yield from ("", *_marked("> ", text, None if is_full else _TEXT_LINES))
    if found.refused:
        yield f"\nIt was refused: {', '.join(found.refused)}"
        yield f"To allow that: ctx policy grant {task.agent} -s {task.session}"
    if found.error:
        yield from ("\nIt failed:", *_marked("  ", found.error, None))
    if task.question:
        yield from ("\nIt asks:", *_marked("  ", task.question, None))
        yield f"To answer: ctx task answer {task.name} TEXT"


def run(args: argparse.Namespace) -> None:
    found = details(task := find_task(args.task))
    if args.json:
        fields = msgspec.to_builtins(found)
        del fields["task"]
        show_json(found.task._asdict() | fields)
    else:
        say("\n".join(_lines(found, is_full=args.full)))
    if found.task.state in ("done", "failed", "stopped"):
        tasks.dismiss(task)
