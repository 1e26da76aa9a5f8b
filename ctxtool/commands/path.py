"""Print the directory of a shared space."""

import argparse

from cortexfs.abi.names import check_name
from cortexfs.service.instance import require
from ctxtool.common.output import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("family", choices=("shared",))
    parser.add_argument("name", metavar="NAME")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    path = f"{require().root}/shared/{check_name(args.name, 'space')}"
    show_json({"path": path}) if args.json else print(path)
