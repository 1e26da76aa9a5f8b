"""Print this project's rules for `ctx guard import`.

The rules hold relative paths, and no file contents.
"""

import argparse
import sys

from cortexfs.guard import guard_rules
from cortexfs.service.instance import require
from ctxtool.common import guarding
from ctxtool.common.printing import add_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="default: stdout")
    add_json(parser)  # Every report accepts --json, although this one is always JSON.


def run(args: argparse.Namespace) -> None:
    with guarding.reading(require()) as db:
        text = guard_rules.export_rules(db.rules(), guarding.project_root(db))
    if args.file == "-":
        sys.stdout.write(text)
    else:
        with open(args.file, "w") as file:
            file.write(text)
