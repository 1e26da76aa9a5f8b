"""The arguments and action that `ctx lesson accept`, `reject` and `reopen` share."""

import argparse

from cortexfs.host.console import say
from cortexfs.memory import lessons
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the lesson's id")
    parser.add_argument("words", nargs="*", metavar="REASON", help="stored in its history")
    parser.add_argument("-m", "--reason", default="", help="the reason, given as a flag")
    memory_args.add_space(parser)


def decide(args: argparse.Namespace, status: str) -> None:
    scope = memory_args.scope_of(args, everywhere=True)
    record = lessons.decide(scope, args.id, status, args.reason or " ".join(args.words))
    say(f"{record.id} is {'a candidate' if status == 'candidate' else status}: {record.title}")
