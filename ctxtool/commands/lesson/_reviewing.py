"""What `ctx lesson accept`, `reject` and `reopen` share."""

import argparse

from cortexfs.host.console import say
from cortexfs.memory import lessons
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID")
    parser.add_argument("words", nargs="*", metavar="REASON", help="kept in the lesson's history")
    parser.add_argument("-m", "--reason", default="", help="the same, as an option")
    memory_args.add_space(parser)


def decide(args: argparse.Namespace, status: str) -> None:
    view = memory_args.view_of(args, everywhere=True)
    record = lessons.decide(view, args.id, status, args.reason or " ".join(args.words))
    say(f"{record.id} is {'a ' * (status == 'candidate')}{status}: {record.title}")
