"""Rebuild the search index.

The index updates itself, so this is rarely needed.
"""

import argparse

from cortexfs.memory.search.index import with_index
from ctxtool.common import memory_args
from ctxtool.common.output import add_json, show_fields


def define(parser: argparse.ArgumentParser) -> None:
    memory_args.add_space(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args, everywhere=True)
    show_fields(
        args, {"records": with_index(scope, lambda index: len(index.records()), rebuild=True)}
    )
