"""The entry point of ctx: parse the command line, and run the command that it names."""

import atexit
import gc
import os
import sys
from contextlib import suppress

from cortexfs.host.console import run_command
from cortexfs.host.quick_imports import WithoutTypingExtensions


def _run(words: list[str]) -> int | None:
    if words[:1] == ["run"] and words[1:] and not words[1].startswith("-"):
        from ctxtool.common.running import run_sandboxed

        return run_sandboxed(words[1:])  # It has no flags, and argparse takes 3 ms to say so.
    from ctxtool.parser import parse

    args = parse(["--help"] if words in ([], ["help"]) else words)
    status: int | None = args.run(args)
    return status


def main() -> None:
    status: object = None

    @atexit.register  # It runs after our threads, and after what a command registers.
    def skip_teardown() -> None:
        """Freeing every module would take a tenth of a short command's time."""
        # A user's tool may have left a file open, and count on Python to write it out.
        if isinstance(status, int) and "cortexfs.tools.invoke" not in sys.modules:
            with suppress(OSError):  # Python tries again, and reports it.
                sys.stdout.flush()
                os._exit(status)

    gc.set_threshold(100_000)  # Imports make many objects, and leave no garbage.
    sys.meta_path.insert(0, WithoutTypingExtensions())
    try:
        run_command(lambda: _run(sys.argv[1:]))
    except SystemExit as end:
        status = end.code
        raise
