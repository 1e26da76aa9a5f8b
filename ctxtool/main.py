"""ctx: find the command's module, parse its arguments, and run it.

Each module of `commands` is a command of that name, and each package a group of them. Its
docstring is its help, `define(parser)` adds its arguments, and `run(args)` does it. Only the
one that is named is imported, so a command starts quickly.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from cortexfs import __version__
from cortexfs.abi.errors import invalid
from cortexfs.host.console import run_command
from ctxtool import commands


class CommandParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise invalid(f"{self.prog}: {message}", f"see: {self.prog} --help")

    def _match_arguments_partial(
        self, actions: Sequence[argparse.Action], arg_strings_pattern: str
    ) -> list[int]:
        """An optional argument may follow a flag. Python 3.11 would take it as left out."""
        counts = super()._match_arguments_partial(actions, arg_strings_pattern)
        while counts[-1:] == [0] and arg_strings_pattern.startswith("O", sum(counts)):
            counts.pop()
        return counts


def _members(package: ModuleType) -> list[str]:
    entries = os.listdir(package.__path__[0])
    return sorted(entry.removesuffix(".py") for entry in entries if entry[0].isalpha())


def _add_group(parser: argparse.ArgumentParser, package: ModuleType, words: list[str]) -> None:
    group = parser.add_subparsers(metavar="COMMAND", required=True)
    names = _members(package)
    named = bool(words) and words[0] in names
    for name in words[:1] if named else names:
        module = importlib.import_module(f"{package.__name__}.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        inner = group.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        if hasattr(module, "__path__"):
            _add_group(inner, module, words[1:] if named else [])
        else:
            inner.set_defaults(run=getattr(module, "run", None))
            getattr(module, "define", lambda parser: None)(inner)


def build_parser(words: list[str]) -> CommandParser:
    """With no words, the parser of every command."""
    parser = CommandParser(prog="ctx", description="Models, agents and tools as files.")
    parser.add_argument("--version", action="version", version=f"ctx {__version__}")
    _add_group(parser, commands, words)
    return parser


def subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    groups = (one for one in parser._actions if isinstance(one, argparse._SubParsersAction))
    return {name: inner for group in groups for name, inner in group.choices.items()}


def _run(words: list[str]) -> int | None:
    parser = build_parser(words)
    args, rest = parser.parse_known_args(words or ["--help"])
    if hasattr(args, "after_dashes") and "--" in words:
        # argparse would mix these with the flags and names before them.
        args, rest = parser.parse_known_args(words[: words.index("--")])
        args.after_dashes = words[words.index("--") + 1 :]
    # A command that hands its arguments on declares `rest`, to get those it does not know.
    if hasattr(args, "rest"):
        args.rest = [*args.rest, *rest]
    elif rest:
        parser.error(f"unknown arguments: {' '.join(rest)}")
    status: int | None = args.run(args)
    return status


def main() -> None:
    run_command(lambda: _run(sys.argv[1:]))
