"""Show a project's .ctx/project.toml, and let all of it apply.

Until then, only its `hide` and `approval` apply. The trust ends when the file changes.
"""

import argparse
import sys
from collections.abc import Iterator
from difflib import SequenceMatcher

from cortexfs.abi.errors import CtxError
from cortexfs.abi.lines import to_text
from cortexfs.abi.project_file import ProjectFile, parse_project_file
from cortexfs.host.console import say
from cortexfs.operations import project_setup


def define(parser: argparse.ArgumentParser) -> None:
    summary = "a folder of the project; the current one by default"
    parser.add_argument("folder", metavar="DIR", nargs="?", default=".", help=summary)
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask")


def _lines(file: ProjectFile) -> list[str]:
    """List the values as they were understood, since TOML's escapes can disguise them."""
    lines = []
    for key, value in file._asdict().items():
        # An empty line is kept, since after a backslash it ends a command.
        for entry in value.split("\n") if value and isinstance(value, str) else value:
            text = "=".join(entry) if key == "env" else str(entry)
            shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
            lines.append(f"{key:9} {shown}")
    return lines


def _marked(old: list[str], new: list[str]) -> Iterator[str]:
    """`difflib.Differ` would take minutes over many similar lines."""
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            yield from (f"- {line}" for line in old[start:end])
        yield from (f"{' ' if kind == 'equal' else '+'} {line}" for line in new[new_start:new_end])


def run(args: argparse.Namespace) -> int:
    found = project_setup.review(args.folder)
    say(f"{found.path}:" if found.present else f"{found.path} is gone:")
    new = _lines(found.parse())
    old = _lines(parse_project_file(found.trusted)) if found.trusted else new
    for line in _marked(old, new):
        say(line)
    if found.present == found.trusted:
        say("it is trusted already")
        return 0
    if not args.yes:
        if not (sys.stdin and sys.stdin.isatty()):
            raise CtxError("EINVAL", "there is no terminal to ask at", "to trust this, add --yes")
        question = "Apply this to every agent that you may edit, in this project? [y/N] "
        say(question, end="", file=sys.stderr)
        if to_text(sys.stdin.buffer.readline(100)).strip().lower() not in ("y", "yes"):
            say("it is not trusted")
            return 1
    project_setup.trust(found)
    say("it is trusted, until it changes")
    return 0
