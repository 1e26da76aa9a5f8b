"""Rename a project."""

import argparse

from cortexfs.host.console import say
from cortexfs.memory.search.index import Index, with_index
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", nargs="?", metavar="NAME", help="the project (default: this one)")
    parser.add_argument("new", metavar="NEW", help="its new name")
    memory_args.add_space(parser)


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args)
    assert scope.location
    old = args.old or scope.projects.claim(scope.location)
    scope.projects.rename(old, args.new)
    with_index(scope, Index.drop_outside)
    say(f"{old} is now {args.new}")
