"""Print the directory of a shared space."""

import argparse

from cortexfs.abi.names import check_name
from cortexfs.service.instance import require
from ctxtool.common.printing import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("family", choices=("shared",), help="the kind of directory")
    parser.add_argument("name", metavar="NAME", help="the space's name")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    path = f"{require().root}/shared/{check_name(args.name, 'space')}"
    if args.json:
        show_json({"path": path})
    else:
        print(path)
