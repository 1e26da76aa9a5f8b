"""Set a control file, and say why if the value is refused. It also sets model/main or helper."""

import argparse
import os
import sys

from cortexfs.abi.errors import invalid
from cortexfs.abi.layout import Kind
from cortexfs.abi.limits import CONTROL_BYTES
from cortexfs.client import model_catalog
from cortexfs.client.objects import write_control
from cortexfs.service.instance import require
from ctxtool.common.paths import inside, place_of


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("value", metavar="VALUE", help="- reads it from standard input")


def run(args: argparse.Namespace) -> None:
    instance = require()
    full = inside(instance, args.path)
    place = place_of(instance, full)
    if place.kind is Kind.ALIAS:
        model_catalog.point(
            full, model_catalog.resolve(instance, args.value.removeprefix("model/"))
        )
        return
    if place.kind is not Kind.CONTROL:
        folder = place_of(instance, os.path.dirname(full))
        names = f"there are: {', '.join(folder.controls)}" if folder.kind is Kind.CONTROLS else ""
        raise invalid(f"{args.path} is not a control file", names)
    piped = args.value == "-"
    data = sys.stdin.buffer.read(CONTROL_BYTES + 1) if piped else os.fsencode(args.value)
    write_control(full, place.controls[place.name], data)
