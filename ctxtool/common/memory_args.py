"""The arguments that the memory commands share, and what they mean."""

import argparse
import os
import sys
from typing import Any

from cortexfs.abi import text
from cortexfs.abi.errors import invalid
from cortexfs.host.files import MAX_BYTES, as_text
from cortexfs.memory.scope import MemoryScope
from cortexfs.service.instance import require
from ctxtool.common.output import show_table


def add_space(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--space", default="", help="use this shared space's memory, not your own")


def add_everywhere(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all-projects", action="store_true", help="not only this one and common")


def add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--common", action="store_true", help="for every project, not only this")


def add_text(parser: argparse.ArgumentParser, name: str = "TEXT") -> None:
    parser.add_argument("text", nargs="+", metavar=name, help="or - for standard input")


def positive(word: str) -> int:
    if not word.isdecimal() or not 0 < int(word) < 10**9:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {word!r}")
    return int(word)


def text_of(words: list[str]) -> str:
    if words != ["-"]:
        return " ".join(words)
    return as_text(sys.stdin.buffer.read(MAX_BYTES + 1))


def directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise invalid("the current directory no longer exists", "cd to a project") from None


def view_of(args: argparse.Namespace, *, everywhere: bool = False) -> MemoryScope:
    everywhere |= getattr(args, "all_projects", False)
    return MemoryScope(require(), directory(), getattr(args, "space", ""), everywhere=everywhere)


def show_rows(args: argparse.Namespace, rows: list[dict[str, Any]], *columns: str) -> None:
    """All of each row as JSON, or a table of some columns."""

    def brief(name: str, value: Any) -> Any:
        if name == "time":
            return value[:16]
        return text.one_line(value, 100) if isinstance(value, str) and name != "id" else value

    show_table(args, rows if args.json else [{c: brief(c, r[c]) for c in columns} for r in rows])
