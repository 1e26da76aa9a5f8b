"""Keep this project's records in its repository, under .ctx/memory, so that they travel with it.

The records that it has are moved there. Commit the folder as you would any other.
"""

import argparse

from cortexfs.abi.text import plural
from cortexfs.host.console import say
from cortexfs.memory import in_repo
from ctxtool.common import memory_args


def run(args: argparse.Namespace) -> None:
    view = memory_args.view_of(args)
    moved = in_repo.adopt(view)
    say(f"{view.project} keeps its records in {view.repo} ({plural(moved, 'record')} moved)")
