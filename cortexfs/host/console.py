"""What every command does at its edge: print safely, and end with the right status."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn, TextIO

from cortexfs.abi.errors import INTERRUPTED, explain
from cortexfs.abi.limits import FRAME_BYTES, too_large
from cortexfs.abi.text import decode, escape


def say(text: str, *, end: str = "\n", file: TextIO | None = None) -> None:
    """Print text that may be a model's, a tool's or another user's."""
    file = file or sys.stdout
    file.write((escape(text) if file.isatty() else text) + end)
    file.flush()


def warn(text: str) -> None:
    say(text, file=sys.stderr)


def input_lines() -> Iterator[str]:
    """The lines of a script on standard input."""
    while line := sys.stdin and sys.stdin.buffer.readline(FRAME_BYTES + 1):
        if len(line) > FRAME_BYTES:
            raise too_large("a line of standard input", FRAME_BYTES)
        yield decode(line)


def run_command(command: Callable[[], int | None]) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if stream:
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        status = command() or 0
        sys.stdout.flush()
    except (KeyboardInterrupt, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Else Python complains as it flushes.
        status = INTERRUPTED
    except Exception as error:
        if os.environ.get("CTX_DEBUG"):
            raise
        failure = explain(error)
        warn(str(failure))
        status = failure.status
    sys.exit(status)
