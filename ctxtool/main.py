"""The entry point of ctx: parse the command line, and run the command that it names."""

import sys

from cortexfs.host.console import run_command
from ctxtool.parser import build_parser


def _run(words: list[str]) -> int | None:
    if words in ([], ["help"]):
        words = ["--help"]
    parser = build_parser(words)
    args, rest = parser.parse_known_args(words)
    if hasattr(args, "after_dashes") and "--" in words:
        # argparse would mix the words after `--` with the flags and names before it.
        args, rest = parser.parse_known_args(words[: words.index("--")])
        args.after_dashes = words[words.index("--") + 1 :]
    # A command that passes arguments on declares `rest`, and receives the unknown ones there.
    if hasattr(args, "rest"):
        args.rest = [*args.rest, *rest]
    elif rest:
        parser.error(f"unknown arguments: {' '.join(rest)}")
    status: int | None = args.run(args)
    return status


def main() -> None:
    run_command(lambda: _run(sys.argv[1:]))
