"""Run a model, agent or tool by name.

For example: ctx exec model/main "hello"
"""

import argparse

from cortexfs.abi.errors import invalid
from cortexfs.service.instance import require
from ctxtool.common.objects import execute


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("object", metavar="CLASS/NAME", help="such as model/main or agent/coder")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="ARG", help="passed to its file")


def run(args: argparse.Namespace) -> None:
    family, _, name = args.object.removeprefix(f"{require().root}/").partition("/")
    if family not in ("model", "agent", "tool") or not name:
        raise invalid(f"{args.object!r} is not CLASS/NAME", "the classes are model, agent and tool")
    execute(family, name, args.rest)
