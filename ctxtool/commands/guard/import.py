"""Guard in this project what `ctx guard export` named in another."""

import argparse
import sys

from cortexfs.abi.limits import MIB, read_within
from cortexfs.guard import operations, rules
from cortexfs.service.instance import require
from ctxtool.commands.guard import _shared


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="else standard input")


def run(args: argparse.Namespace) -> None:
    instance, added = require(), []
    with sys.stdin.buffer if args.file == "-" else open(args.file, "rb") as file:
        data = read_within(file.read, MIB, "the file of rules")
    with _shared.changing(instance) as kept:
        root = _shared.project(kept)
        for path in rules.imported(data, root):
            added += operations.add(instance, kept, path, root)
    _shared.announce(added)
