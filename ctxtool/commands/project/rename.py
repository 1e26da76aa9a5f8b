"""Rename a project: this one, or the one that is named."""

import argparse

from cortexfs.host.console import say
from cortexfs.memory.search.index import Index, consult
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", nargs="?", metavar="NAME")
    parser.add_argument("new", metavar="NEW")
    memory_args.add_space(parser)


def run(args: argparse.Namespace) -> None:
    view = memory_args.view_of(args)
    assert view.place
    old = args.old or view.projects.claim(view.place)
    view.projects.rename(old, args.new)
    consult(view, Index.drop_outside)
    say(f"{old} is now {args.new}")
