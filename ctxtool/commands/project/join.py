"""Share a project's memory with one more folder, such as a second clone.

What the folder's former project holds stays there, and is no longer recalled in the folder.
"""

import argparse

from cortexfs.host.console import say
from cortexfs.memory.search.index import Index, with_index
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the project that this folder joins")
    memory_args.add_space(parser)


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args)
    assert scope.location
    scope.projects.join(args.name, scope.location)
    with_index(scope, Index.drop_outside)
    say(f"{scope.location.root} now shares the memory of {args.name}")
