"""Search the memory of this project and of `common`.

Each hit is a whole record or a large part of one, with its path and lines.
"""

import argparse
import sys

from cortexfs.host.console import say, warn
from cortexfs.memory.search.query import as_text, search
from ctxtool.commands.memory import _retrieval
from ctxtool.common import memory_args, number_args
from ctxtool.common.printing import show_json


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("query", nargs="+", metavar="QUERY", help="the words to search for")
    add("-k", type=number_args.positive, default=5, metavar="N", help="show N hits (default: 5)")
    add("--history", action="store_true", help="include superseded records and sessions")
    _retrieval.add_options(parser)


def run(args: argparse.Namespace) -> None:
    query, scope = memory_args.text_of(args.query), memory_args.scope_of(args)
    fuse = _retrieval.semantic_ranker(args, scope, query)
    results = search(scope, query, args.k, history=args.history, fuse=fuse)
    if args.json:
        show_json([hit.as_json() for hit in results.hits])
        if results.left_out:
            warn(f"left out: {results.left_out}")
    elif results.hits:
        say(as_text(results, paths=True))
    elif sys.stderr.isatty():
        warn("nothing matches; --all-projects and --history look further")
