"""Print the words that may follow on a ctx command line.

The completion scripts for bash, zsh and fish call this.
"""

import argparse
import os
import re
from collections.abc import Iterable
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.client.objects import names_in
from cortexfs.service.instance import require
from ctxtool.common.paths import inside
from ctxtool.parser import actions, build_parser, subcommands


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="WORD", help="the last word may be partial")


def _from_mount(action: argparse.Action, parser: argparse.ArgumentParser, word: str) -> list[str]:
    with suppress(CtxError, OSError):
        root = (instance := require()).root
        if action.dest == "agent" or (action.dest == "name" and " agent " in parser.prog):
            return names_in(f"{root}/agent")
        if parser.prog == "ctx tool":
            return names_in(f"{root}/tool")
        if action.dest == "object" or parser.prog.split()[1] in ("ls", "cat", "set", "file"):
            folder = word[: word.rfind("/") + 1]
            return [folder + name for name in os.listdir(inside(instance, folder))]
    return []


def _candidates(done: list[str], word: str) -> Iterable[str]:
    done = done[1:] if done[:1] == ["help"] else done
    try:
        parser: argparse.ArgumentParser = build_parser(done)
    except CtxError:  # A mistyped command has nothing to offer.
        return ()
    while done and done[0] in subcommands(parser):
        parser = subcommands(parser)[done.pop(0)]
    flags = {flag: action for action in actions(parser) for flag in action.option_strings}
    if word.startswith("-"):
        return flags
    takes_value = {flag for flag, action in flags.items() if action.nargs != 0}
    if done and done[-1] in takes_value:
        return map(str, flags[done[-1]].choices or ())
    pairs = zip(["", *done], done, strict=False)
    given = [arg for before, arg in pairs if arg not in flags and before not in takes_value]
    wanted = [action for action in actions(parser) if not action.option_strings][len(given) :]
    return (wanted[0].choices or _from_mount(wanted[0], parser, word)) if wanted else ()


def run(args: argparse.Namespace) -> int:
    *done, word = args.words or [""]
    # The shell inserts these unquoted, and other users choose some of the names.
    plain = (name for name in _candidates(done, word) if re.fullmatch(r"[\w./+=-]+", name))
    found = sorted(name for name in plain if name.startswith(word))
    for name in found:
        print(name)
    return 0 if found else 1
