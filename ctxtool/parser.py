"""Build the argument parser of ctx from the modules in `ctxtool.commands`.

Each module there is a command of that name, and each package is a group of commands. A module's
docstring is its help, `define(parser)` adds its arguments, and `run(args)` runs it. Only the
command that the user named is imported, so that ctx starts quickly.

This is the only module that may rely on argparse's private names. A test covers each of them.
"""

import argparse
import importlib
import os
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from cortexfs import __version__
from cortexfs.abi.errors import CtxError, invalid
from ctxtool import commands
from ctxtool.overview import overview

# Our messages are in English. Looking for translations of argparse's would load `locale`.
vars(argparse)["_"] = str


class CommandParser(argparse.ArgumentParser):
    """A parser that raises CtxError for bad usage, and whose top-level help is the overview."""

    def __init__(self, **options: Any) -> None:
        # Each argument makes a formatter, and one without a width loads shutil and its compressors.
        super().__init__(formatter_class=partial(argparse.HelpFormatter, width=80), **options)

    def format_help(self) -> str:
        self.formatter_class = argparse.HelpFormatter
        return overview() if self.prog == "ctx" else super().format_help()

    def error(self, message: str) -> NoReturn:
        raise invalid(f"{self.prog}: {message}", f"see: {self.prog} --help")

    def _match_arguments_partial(
        self, actions: Sequence[argparse.Action], arg_strings_pattern: str
    ) -> list[int]:
        """Let an optional positional argument follow a flag. Python 3.11 treats it as omitted."""
        counts = super()._match_arguments_partial(actions, arg_strings_pattern)
        while counts[-1:] == [0] and arg_strings_pattern.startswith("O", sum(counts)):
            counts.pop()
        return counts


def unknown_command(prog: str, word: str, names: Sequence[str]) -> CtxError:
    """Return the error for a word that names no command, with the nearest name as a suggestion."""
    import difflib

    close = difflib.get_close_matches(word, names, 1)
    remedy = f"did you mean: {prog} {close[0]}" if close else f"see: {prog} --help"
    return invalid(f"{prog}: there is no command {word[:80]!r}", remedy)


def _add_group(parser: argparse.ArgumentParser, package: ModuleType, words: list[str]) -> None:
    group = parser.add_subparsers(metavar="COMMAND", required=True, prog=parser.prog)
    entries = os.listdir(package.__path__[0])
    names = sorted(entry.removesuffix(".py") for entry in entries if entry[0].isalpha())
    named = bool(words) and not words[0].startswith("-")
    if named and words[0] not in names:
        raise unknown_command(parser.prog, words[0], names)
    for name in words[:1] if named else names:
        module = importlib.import_module(f"{package.__name__}.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        inner = group.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        if hasattr(module, "__path__"):
            _add_group(inner, module, words[1:] if named else [])
        else:
            inner.set_defaults(run=getattr(module, "run", None), usage_error=inner.error)
            getattr(module, "define", lambda parser: None)(inner)


def build_parser(words: list[str]) -> CommandParser:
    """Return the parser for the command that `words` names, or for every command if it is empty."""
    parser = CommandParser(prog="ctx")
    parser.add_argument("--version", action="version", version=f"ctx {__version__}")
    if not words or words[0] not in ("-h", "--help", "--version"):
        _add_group(parser, commands, words)
    return parser


def actions(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """Return a parser's arguments and flags."""
    return parser._actions


def subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    """Return the parsers of a group's commands, by name."""
    groups = (a for a in actions(parser) if isinstance(a, argparse._SubParsersAction))
    return {name: inner for group in groups for name, inner in group.choices.items()}


def parse(words: list[str]) -> argparse.Namespace:
    parser = build_parser(words)
    args, rest = parser.parse_known_args(words)
    if hasattr(args, "after_dashes") and "--" in words:
        # argparse would mix the words after `--` with the flags and names before it.
        args, rest = parser.parse_known_args(words[: words.index("--")])
        args.after_dashes = words[words.index("--") + 1 :]
    # A command that passes arguments on declares `rest`, and receives the unknown ones there.
    if hasattr(args, "rest"):
        args.rest = [*args.rest, *rest]
    elif hasattr(args, "trailing") and (rest[:1] == ["--"] or all(w[:1] != "-" for w in rest)):
        # argparse gives a list of names only the words before the first flag.
        if rest[:1] == ["--"]:
            rest = rest[1:]
        getattr(args, args.trailing).extend(rest)
    elif rest:
        args.usage_error(f"unknown arguments: {' '.join(rest)}")
    return args
