"""Close the open handoff, so that no new session starts from it. It is kept."""

import argparse

from cortexfs.host.console import say
from cortexfs.memory import handoffs
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", default="", metavar="ID")
    memory_args.add_space(parser)


def run(args: argparse.Namespace) -> None:
    view = memory_args.view_of(args, everywhere=bool(args.id))
    say(f"closed {handoffs.close(view, args.id).id}")
