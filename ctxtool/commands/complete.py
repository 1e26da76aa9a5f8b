"""Print what may follow on a ctx command line. The shells' completion calls this."""

import argparse
import os
import re
from collections.abc import Iterable
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.client.objects import names_in
from cortexfs.service.instance import require
from ctxtool.main import build_parser, subcommands


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="WORD", help="the last may be unfinished")


def _from_mount(action: argparse.Action, parser: argparse.ArgumentParser, word: str) -> list[str]:
    with suppress(CtxError, OSError):
        root = require().root
        if action.dest == "agent" or (action.dest == "name" and " agent " in parser.prog):
            return names_in(f"{root}/agent")
        if parser.prog == "ctx tool":
            return names_in(f"{root}/tool")
        if action.dest == "object" or parser.prog.split()[1] in ("ls", "cat", "set", "file"):
            folder = word[: word.rfind("/") + 1]
            return [folder + name for name in os.listdir(os.path.join(root, folder))]
    return []


def _candidates(done: list[str], word: str) -> Iterable[str]:
    parser: argparse.ArgumentParser = build_parser(done)
    while done and done[0] in subcommands(parser):
        parser = subcommands(parser)[done.pop(0)]
    flags = {flag: action for action in parser._actions for flag in action.option_strings}
    if word.startswith("-"):
        return flags
    takes_value = {flag for flag, action in flags.items() if action.nargs != 0}
    if done and done[-1] in takes_value:
        return map(str, flags[done[-1]].choices or ())
    pairs = zip(["", *done], done, strict=False)
    given = [one for before, one in pairs if one not in flags and before not in takes_value]
    wanted = [action for action in parser._actions if not action.option_strings][len(given) :]
    return (wanted[0].choices or _from_mount(wanted[0], parser, word)) if wanted else ()


def run(args: argparse.Namespace) -> int:
    *done, word = args.words or [""]
    # A shell inserts these as they are, and other users name some of them.
    plain = (one for one in _candidates(done, word) if re.fullmatch(r"[\w./+=-]+", one))
    found = sorted(one for one in plain if one.startswith(word))
    print("\n".join(found), end="\n" * bool(found))
    return 0 if found else 1
