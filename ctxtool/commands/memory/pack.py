"""Print a memory pack: what memory holds on a topic, within a budget.

The open handoff, the preferences and matching lessons come first. The search hits follow, with the
passages around them.
"""

import argparse

from ctxtool.commands.memory import _retrieval


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", nargs="+", metavar="QUERY", help="words, or - for standard input")
    _retrieval.add_budget(parser, 2000)
    _retrieval.add_options(parser)


def run(args: argparse.Namespace) -> None:
    _retrieval.print_pack(args, brief=False)
