"""Print the directory where the instance is, or would be, mounted."""

import argparse

from cortexfs.service.instance import locate
from ctxtool.common.printing import add_json, show_json

define = add_json


def run(args: argparse.Namespace) -> None:
    root = locate().root
    if args.json:
        show_json({"root": root})
    else:
        print(root)
