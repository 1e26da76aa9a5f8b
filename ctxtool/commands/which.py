"""Print the path of a model, agent or tool."""

import argparse

from ctxtool.common.object_args import find
from ctxtool.common.printing import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("family", choices=("model", "agent", "tool"), help="the kind of object")
    parser.add_argument("name", metavar="NAME", help="its name or alias")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    path = find(args.family, args.name).path
    if args.json:
        show_json({"path": path})
    else:
        print(path)
