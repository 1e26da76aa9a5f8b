"""List a directory of the mount."""

import argparse
import os

from cortexfs.host.console import say
from cortexfs.service.instance import Instance, require
from ctxtool.common.mount_paths import inside, path_info
from ctxtool.common.printing import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", default=".", metavar="PATH", help="default: the root, /")
    add_json(parser)


def _row(instance: Instance, path: str) -> dict[str, object]:
    return {
        "name": os.path.basename(path),
        "kind": path_info(instance, path).label,
        "directory": os.path.isdir(path),
        "target": os.readlink(path) if os.path.islink(path) else None,
    }


def run(args: argparse.Namespace) -> None:
    instance = require()
    full = inside(instance, args.path)
    os.lstat(full)
    paths = [full]
    if os.path.isdir(full):
        paths = [f"{full}/{name}" for name in sorted(os.listdir(full))]
    if args.json:
        show_json([_row(instance, path) for path in paths])
    else:
        for path in paths:
            say(os.path.basename(path))
