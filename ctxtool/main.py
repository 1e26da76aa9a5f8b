"""The entry point of ctx: parse the command line, and run the command that it names."""

import gc
import sys

from cortexfs.host.console import run_command
from ctxtool.parser import parse


def _run(words: list[str]) -> int | None:
    args = parse(["--help"] if words in ([], ["help"]) else words)
    status: int | None = args.run(args)
    return status


def main() -> None:
    gc.set_threshold(100_000)  # Imports make many objects, and leave no garbage.
    run_command(lambda: _run(sys.argv[1:]))
