"""Give this folder a project of its own, in place of one that it shares with other folders.

What was captured from its sessions goes with it. Notes, lessons and handoffs stay.
"""

import argparse

from cortexfs.host.console import say
from cortexfs.memory import capture
from cortexfs.memory.search.index import Index, with_index
from ctxtool.common import memory_args

define = memory_args.add_space


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args)
    assert scope.location
    former = scope.project
    name = scope.projects.leave(scope.location)
    capture.fetch_own_sessions(scope, former)
    with_index(scope, Index.drop_outside)
    say(f"{scope.location.root} has left {former}, and is now the project {name}")
