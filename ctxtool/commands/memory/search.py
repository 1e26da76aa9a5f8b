"""Search this project's memory together with common.

Each hit is a whole record or a wide window of one, with its path and lines.
"""

import argparse
import sys

from cortexfs.host.console import say, warn
from cortexfs.memory.search.query import as_text, search
from ctxtool.commands.memory import _retrieval
from ctxtool.common import memory_args
from ctxtool.common.output import show_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", nargs="+", metavar="QUERY", help="plain words")
    parser.add_argument("-k", type=memory_args.positive, default=5, metavar="N", help="hits (5)")
    parser.add_argument(
        "--history", action="store_true", help="also superseded records and past sessions"
    )
    _retrieval.add_options(parser)


def run(args: argparse.Namespace) -> None:
    query, view = memory_args.text_of(args.query), memory_args.view_of(args)
    fuse = _retrieval.fuse_of(args, view, query)
    results = search(view, query, args.k, history=args.history, fuse=fuse)
    if args.json:
        show_json([hit.facts() for hit in results.hits])
        if results.left_out:
            warn(f"left out: {results.left_out}")
    elif results.hits:
        say(as_text(results, paths=True))
    elif sys.stderr.isatty():
        warn("nothing matches; --all-projects and --history look further")
