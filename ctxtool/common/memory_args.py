"""Define and interpret the arguments that the memory and inbox commands share."""

import argparse
import os
import sys
from typing import Any

from cortexfs.abi import text
from cortexfs.abi.errors import invalid
from cortexfs.host.console import warn
from cortexfs.host.files import MAX_BYTES, as_text
from cortexfs.memory.scope import MemoryScope
from cortexfs.service.instance import require
from ctxtool.common.printing import add_json, show_table
from ctxtool.common.progress import ProgressLine


def add_space(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--space", default="", help="use this shared space's memory")


def add_report_flags(parser: argparse.ArgumentParser, *, all_projects: bool = False) -> None:
    """Add --space and --json, and with `all_projects` that flag too."""
    if all_projects:
        add_all_projects(parser)
    add_space(parser)
    add_json(parser)


def add_all_projects(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all-projects", action="store_true", help="include every project")


def add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--common", action="store_true", help="apply to every project")


def add_text(parser: argparse.ArgumentParser, name: str = "TEXT") -> None:
    parser.add_argument("text", nargs="+", metavar=name, help="the text, or - for standard input")


def text_of(words: list[str]) -> str:
    """Join the words, or read standard input if the only word is `-`."""
    if words != ["-"]:
        return " ".join(words)
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    if b"\0" in data and len(data) <= MAX_BYTES:  # Its size is the first thing to refuse.
        raise invalid("standard input holds a NUL byte, so it is not UTF-8 text", text.CONVERT)
    if warning := text.encoding_warning(data, "standard input"):
        warn(warning)
    return as_text(data)


def scope_of(
    args: argparse.Namespace, *, everywhere: bool = False, is_long: bool = False
) -> MemoryScope:
    """Return the part of memory that the current directory and the flags select.

    Progress is shown on a terminal, and anywhere for a command that `is_long` by its nature.
    """
    everywhere |= getattr(args, "all_projects", False)
    scope = MemoryScope(require(), os.getcwd(), getattr(args, "space", ""), everywhere=everywhere)
    if is_long or sys.stderr.isatty():
        scope.progress = ProgressLine()
    return scope


def show_rows(args: argparse.Namespace, rows: list[dict[str, Any]], *columns: str) -> None:
    """Print whole rows as JSON, or else a table of the given columns."""

    def brief(name: str, value: Any) -> Any:
        if name == "time":
            return value[:16]
        return text.one_line(value, 100) if isinstance(value, str) and name != "id" else value

    show_table(args, rows if args.json else [{c: brief(c, r[c]) for c in columns} for r in rows])
