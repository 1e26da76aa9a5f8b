"""Bring back a file's last good version, or an earlier one. What it replaces is kept."""

import argparse
import sys

from cortexfs.abi.text import decode
from cortexfs.guard import operations
from cortexfs.host.console import say
from cortexfs.service.instance import require
from ctxtool.commands.guard import _shared
from ctxtool.common.memory_args import positive


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file, or all below a folder")
    parser.add_argument("--version", type=positive, metavar="N", help="as `ctx guard log` has it")
    parser.add_argument("--print", action="store_true", help="print it, and change nothing")


def _print(data: bytes) -> None:
    if sys.stdout.isatty():
        say(decode(data), end="")
    else:
        sys.stdout.buffer.write(data)


def run(args: argparse.Namespace) -> None:
    instance = require()
    if args.print:
        with _shared.reading(instance) as kept:
            (file,) = operations.chosen(kept, _shared.known(kept, args.path), one=True)
            data = kept.content(file.path, args.version or file.version).data
        _print(data)
        return
    with _shared.changing(instance) as kept:
        chosen = operations.chosen(kept, _shared.known(kept, args.path), one=bool(args.version))
        done = [(file, operations.restore(kept, file, args.version)) for file in chosen]
    for file, changed in done:
        verb = "restored to" if changed else "already is"
        say(f"{_shared.shown(file.path)} {verb} version {file.version}")
