"""Restore a file's last good version, or an earlier one.

The content that is replaced is kept as a version.
"""

import argparse
import sys

from cortexfs.guard import actions
from cortexfs.host.console import decode_input, say
from cortexfs.service.instance import require
from ctxtool.common import guarding
from ctxtool.common.number_args import positive


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file, or a folder for all files in it")
    parser.add_argument("--version", type=positive, metavar="N", help="a number from the log")
    parser.add_argument("--print", action="store_true", help="only print the version")


def _print(data: bytes) -> None:
    if sys.stdout.isatty():
        say(decode_input(data, "this version"), end="")
    else:
        sys.stdout.buffer.write(data)


def run(args: argparse.Namespace) -> None:
    instance = require()
    if args.print:
        with guarding.reading(instance) as db:
            path = guarding.guarded_path(db, args.path)
            (file,) = actions.select_files(db, path, single_file=True)
            data = db.content(file.path, args.version or file.version).data
        _print(data)
        return
    with guarding.changing(instance) as db:
        path = guarding.guarded_path(db, args.path)
        files = actions.select_files(db, path, single_file=bool(args.version))
        results = [(file, actions.restore(db, file, args.version)) for file in files]
    for file, changed in results:
        verb = "restored to" if changed else "already is"
        say(f"{guarding.display_path(file.path)} {verb} version {file.version}")
