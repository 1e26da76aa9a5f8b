"""Add a lesson that is already accepted, and print its id."""

import argparse

from cortexfs.memory import lessons
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    memory_args.add_text(parser)
    parser.add_argument("-m", "--reason", default="", help="stored in the lesson's history")
    parser.add_argument("--supersedes", default="", metavar="ID", help="the lesson it replaces")
    memory_args.add_common(parser)
    memory_args.add_space(parser)


def run(args: argparse.Namespace) -> None:
    scope, text = memory_args.scope_of(args), memory_args.text_of(args.text)
    print(lessons.teach(scope, text, args.reason, args.common, args.supersedes))
