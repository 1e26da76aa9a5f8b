"""Store this project's records in its repository, in .ctx/memory.

Existing records are moved there. Commit the folder like any other, so that clones get it.
A clone reads those records at once, but writes there only after its user runs this command.
"""

import argparse

from cortexfs.abi.text import plural
from cortexfs.host.console import say
from cortexfs.memory import in_repo
from ctxtool.common import memory_args


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args)
    moved = in_repo.move_to_repo(scope)
    say(f"{scope.project} keeps its records in {scope.repo} ({plural(moved, 'record')} moved)")
