"""Generate the man pages and the reference pages from the same source as --help.

Usage: manual.py man FOLDER, or manual.py docs FOLDER
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from cortexfs import __version__
from cortexfs.abi.controls import TABLES
from cortexfs.agents.server import agent_file
from cortexfs.models import command_line
from cortexfs.terminal import main as ctxterm
from ctxtool.parser import build_parser, subcommands
from tsh import main as tsh


def parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    yield parser
    for inner in subcommands(parser).values():
        yield from parsers(inner)


def helps() -> Iterator[tuple[str, str]]:
    """Yield the name and the --help text of every command."""
    os.environ |= {"COLUMNS": "96", "NO_COLOR": "1"}
    command_line.PARSER.prog, agent_file.PARSER.prog = "/ctx/model/NAME", "/ctx/agent/NAME"
    for parser in (command_line.PARSER, agent_file.PARSER, *parsers(build_parser([]))):
        yield parser.prog, parser.format_help()
    yield "tsh", tsh.USAGE
    yield "ctxterm", ctxterm.USAGE


def man_pages() -> dict[str, str]:
    about = {"ctx": "models, agents and tools as files", "tsh": "the tool shell"}
    about["ctxterm"] = "the terminal of an agent's sandbox"
    source = f'1 "" "CortexFS {__version__}"'
    pages = {
        f"{name}.1": f".TH {name.upper()} {source}\n.SH NAME\n{name} \\- {text}\n"
        for name, text in about.items()
    }
    for name, text in helps():
        lines = (
            f"\\&{line}\n" for line in text.replace("\\", "\\e").replace("-", "\\-").splitlines()
        )
        page = f"{name}.1" if name in about else "ctx.1"
        pages[page] += f'.SH "{name}"\n.nf\n{"".join(lines)}.fi\n'
    ending = '.SH "SEE ALSO"\nThe manual is in /usr/share/doc/cortexfs.\n'
    return {name: page + ending for name, page in pages.items()}


def reference_pages() -> dict[str, str]:
    note = "`./run docs` generates this page from the program.\n"
    intro = "To see a command's arguments, run `ctx help COMMAND`. This page lists them all."
    commands = "".join(f"\n## {name}\n\n```text\n{text.rstrip()}\n```\n" for name, text in helps())
    controls = ""
    for family, table in TABLES.items():
        shown = (c for name, c in table.items() if family != "tsh" or name not in TABLES["tool"])
        rows = "".join(f"| `{c.name}` | {c.doc.replace('|', chr(92) + '|')} |\n" for c in shown)
        controls += f"\n## {family}\n\n| File | Holds |\n|---|---|\n{rows}"
    syntax = (
        "To configure a model, agent or tool, edit a file in its `.d` folder, or run\n"
        "`ctx set PATH VALUE`. [The interface](interface.md#control-files) gives the syntax."
    )
    return {
        "commands.md": f"# Commands\n\n{intro}\n{note}{commands}",
        "controls.md": f"# Control files\n\n{syntax}\n{note}{controls}",
    }


if __name__ == "__main__":
    kind, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in {"man": man_pages, "docs": reference_pages}[kind]().items():
        (folder / file).write_text(content)
