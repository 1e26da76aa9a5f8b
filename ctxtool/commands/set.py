"""Set a control file, or point model/main or helper at a model.

If the value is refused, the command says why.
"""

import argparse
import os
import sys

from cortexfs.abi.errors import invalid
from cortexfs.abi.layout import Kind
from cortexfs.abi.limits import CONTROL_BYTES
from cortexfs.client import model_catalog
from cortexfs.client.objects import write_control
from cortexfs.service.instance import require
from ctxtool.common.mount_paths import inside, path_info


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="such as agent/coder.d/model")
    parser.add_argument("value", metavar="VALUE", help="the new content, or - for standard input")


def run(args: argparse.Namespace) -> None:
    instance = require()
    full = inside(instance, args.path)
    info = path_info(instance, full)
    if info.kind is Kind.ALIAS:
        model = model_catalog.resolve(instance, args.value.removeprefix("model/"))
        model_catalog.set_alias(full, model)
        return
    if info.kind is not Kind.CONTROL:
        folder = path_info(instance, os.path.dirname(full))
        names = f"there are: {', '.join(folder.controls)}" if folder.kind is Kind.CONTROLS else ""
        raise invalid(f"{args.path} is not a control file", names)
    piped = args.value == "-"
    data = sys.stdin.buffer.read(CONTROL_BYTES + 1) if piped else os.fsencode(args.value)
    write_control(full, info.controls[info.name], data)
