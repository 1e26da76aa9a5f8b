"""Print a command's report as text, or as JSON with --json."""

import argparse
import json
from collections.abc import Mapping, Sequence
from typing import Any

from cortexfs.abi.text import one_line
from cortexfs.host.console import say


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def cell(value: Any, empty: str = "-") -> str:
    """Format a value as one cell of a table."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return empty if value is None or not text else one_line(text, 4096)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_result(args: argparse.Namespace, value: Any, text: str) -> None:
    """Print `value` as JSON with --json, and otherwise print `text` unless it is empty."""
    if args.json:
        show_json(value)
    elif text:
        say(text)


def show_fields(args: argparse.Namespace, fields: Mapping[str, Any]) -> None:
    """Print one name and value on each line, or a JSON object."""
    if args.json:
        show_json(fields)
        return
    width = max(map(len, fields))
    for name, value in fields.items():
        say(f"{name:<{width}}  {cell(value)}")


def table_lines(rows: Sequence[Mapping[str, Any]], empty: str = "-") -> list[str]:
    """Return aligned lines, headed by the first row's keys."""
    if not rows:
        return []
    lines = [[name.upper() for name in rows[0]]]
    lines += [[cell(value, empty) for value in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def show_table(args: argparse.Namespace, rows: Sequence[Mapping[str, Any]]) -> None:
    show_result(args, rows, "" if args.json else "\n".join(table_lines(rows)))
