"""Rebuild the search index.

The index updates itself, so this is rarely needed.
"""

import argparse

from cortexfs.memory.search.index import with_index
from ctxtool.common import memory_args
from ctxtool.common.printing import show_fields

define = memory_args.add_report_flags


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args, everywhere=True, is_long=True)
    count = with_index(scope, lambda index: len(index.records()), rebuild=True)
    show_fields(args, {"records": count})
