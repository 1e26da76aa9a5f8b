"""Give a project's memory to another folder, such as a copy of it on another disk."""

import argparse
import os

from cortexfs.abi.errors import CtxError
from cortexfs.host.console import say
from cortexfs.memory.projects import location_of
from cortexfs.memory.search.index import Index, with_index
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the project's name or former directory")
    parser.add_argument("directory", nargs="?", default=".", metavar="DIR", help="default: here")
    memory_args.add_space(parser)


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args)
    if not os.path.isdir(args.directory):
        raise CtxError("ENOTDIR", f"{args.directory} is not a directory", "move the files first")
    name, location = args.name, location_of(args.directory)
    if name not in scope.projects.names():
        former = os.path.realpath(name)
        name = next((row.name for row in scope.projects.rows() if row.directory == former), name)
    scope.projects.move(name, location)
    with_index(scope, Index.drop_outside)
    say(f"{name} is now at {location.root}")
