"""Print a file of the mount.

On a terminal, control sequences are shown escaped.
"""

import argparse
import shutil
import sys

from cortexfs.host.console import say
from cortexfs.service.instance import require
from ctxtool.common.mount_paths import inside


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a path in the mount, such as status")


def run(args: argparse.Namespace) -> None:
    with open(inside(require(), args.path), "rb") as file:
        if not sys.stdout.isatty():
            shutil.copyfileobj(file, sys.stdout.buffer)
            return
        for line in file:
            say(line.decode(errors="surrogateescape"), end="")
