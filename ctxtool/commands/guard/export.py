"""Print this project's rules for `ctx guard import`: relative paths, and no contents."""

import argparse
import sys

from cortexfs.guard import rules
from cortexfs.service.instance import require
from ctxtool.commands.guard import _shared
from ctxtool.common.output import add_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="write them here")
    add_json(parser)  # Like every report; this one is JSON in any case.


def run(args: argparse.Namespace) -> None:
    with _shared.reading(require()) as kept:
        text = rules.exported(kept.rules(), _shared.project(kept))
    if args.file == "-":
        sys.stdout.write(text)
    else:
        with open(args.file, "w") as file:
            file.write(text)
