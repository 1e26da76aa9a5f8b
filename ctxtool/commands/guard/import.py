"""Guard the paths that `ctx guard export` listed in another project."""

import argparse
import sys

from cortexfs.abi.limits import MIB, read_within
from cortexfs.guard import actions, guard_rules
from cortexfs.service.instance import require
from ctxtool.common import guarding


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="default: stdin")


def run(args: argparse.Namespace) -> None:
    instance, added = require(), []
    with sys.stdin.buffer if args.file == "-" else open(args.file, "rb") as file:
        data = read_within(file.read, MIB, "the file of rules")
    with guarding.changing(instance) as db:
        root = guarding.project_root(db)
        for path in guard_rules.import_rules(data, root):
            added += actions.add(instance, db, path, root)
    guarding.report_added(added)
