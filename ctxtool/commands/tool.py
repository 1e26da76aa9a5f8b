"""Run a tool outside an agent, with your own rights.

The tool must have the `direct` cap.
"""

import argparse

from tsh import main as tsh


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="the tool's name")
    add("rest", nargs=argparse.REMAINDER, metavar="JSON", help="its input, as JSON or plain values")


def run(args: argparse.Namespace) -> int:
    return tsh.run(args.rest if args.name == "tsh" else [tsh.find(args.name).name, *args.rest])
