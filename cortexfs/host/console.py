"""Input, output and exit statuses for every command."""

import gc
import os
import sys
from collections.abc import Callable, Iterator

from cortexfs.abi.errors import INTERRUPTED, CtxError, explain, invalid
from cortexfs.abi.limits import FRAME_BYTES, too_large
from cortexfs.abi.text import decode, encoding_warning, escape

TYPE_CHECKING = False  # `ctx run` starts without `typing`.
if TYPE_CHECKING:
    from typing import NoReturn, TextIO


def say(text: str, *, end: str = "\n", file: "TextIO | None" = None) -> None:
    """Print text, escaped on a terminal, as it may come from a model, a tool or another user."""
    file = file or sys.stdout
    file.write((escape(text) if file.isatty() else text) + end)
    file.flush()


def warn(text: str) -> None:
    say(text, file=sys.stderr)


def decode_input(data: bytes, name: str) -> str:
    """Decode what the user has piped in or named, and warn if it is not UTF-8."""
    if warning := encoding_warning(data, name):
        warn(warning)
    return decode(data)


def input_lines() -> Iterator[str]:
    """Yield the lines of a script on standard input."""
    while line := sys.stdin.buffer.readline(FRAME_BYTES + 1):
        if len(line) > FRAME_BYTES:
            raise too_large("a line of standard input", FRAME_BYTES)
        yield decode_input(line, "standard input")


def _fill_closed_streams() -> None:
    """Put /dev/null where the caller closed a standard stream, so that no socket lands there."""
    while (fd := os.open(os.devnull, os.O_RDWR)) < 3:
        os.set_inheritable(fd, True)
        setattr(sys, ("stdin", "stdout", "stderr")[fd], os.fdopen(fd, "w" if fd else "r"))
    os.close(fd)


def _explain(error: Exception) -> CtxError:
    """Explain an error, which the command's arguments or its directory may have caused."""
    # Python keeps a byte of an argument or a path that is not UTF-8 as one of these.
    if isinstance(error, UnicodeEncodeError) and "\udc80" <= error.object[error.start] <= "\udcff":
        around = error.object[max(0, error.start - 60) : error.start + 20]
        cause = f"an argument or a folder's name is not UTF-8, in {around!r}"
        return invalid(cause, "type it in UTF-8, or rename the folder")
    # `getcwd` and `abspath` name no file when they fail in a directory that was removed.
    if isinstance(error, FileNotFoundError) and not error.filename:
        try:
            os.getcwd()
        except FileNotFoundError:
            return invalid("the current directory no longer exists", "cd to a project")
    return explain(error)


def run_command(command: Callable[[], int | None]) -> "NoReturn":
    """Run a command's main function, print any error, and exit with the matching status."""
    _fill_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        status = command() or 0
        sys.stdout.flush()
    except (KeyboardInterrupt, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # This stops Python's last flush from failing.
        status = INTERRUPTED
    except Exception as error:
        if os.environ.get("CTX_DEBUG"):
            raise
        failure = _explain(error)
        warn(str(failure))
        status = failure.status
    gc.freeze()  # Collecting everything at the exit would take a fifth of a short command.
    sys.exit(status)
