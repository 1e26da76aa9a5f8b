"""Say that a project now lies in another directory, or has another remote."""

import argparse
import os

from cortexfs.abi.errors import CtxError
from cortexfs.host.console import say
from cortexfs.memory.projects import place_of
from cortexfs.memory.search.index import Index, consult
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the project, or the directory that it had")
    parser.add_argument("directory", nargs="?", default=".", metavar="DIR", help="by default, here")
    memory_args.add_space(parser)


def run(args: argparse.Namespace) -> None:
    view = memory_args.view_of(args)
    if not os.path.isdir(args.directory):
        raise CtxError("ENOTDIR", f"{args.directory} is not a directory", "move the files first")
    name, place = args.name, place_of(args.directory)
    if name not in view.projects.names():
        former = os.path.realpath(name)
        name = next((row.name for row in view.projects.rows() if row.directory == former), name)
    view.projects.move(name, place)
    consult(view, Index.drop_outside)
    say(f"{name} is now at {place.root}")
