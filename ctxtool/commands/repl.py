"""Talk to an agent or a model interactively.

This is what its executable file does when it has no input. The command accepts that file's flags,
such as --session, --temp and --system.
"""

import argparse

from ctxtool.repl.start import open_repl


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("object", metavar="CLASS/NAME", help="such as agent/coder or model/main")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="FLAG", help="a flag of its file")


def run(args: argparse.Namespace) -> int:
    return open_repl(args.object, args.rest)
