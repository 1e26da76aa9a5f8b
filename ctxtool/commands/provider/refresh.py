"""Add the models that the server now lists. None is removed or changed."""

import argparse

from cortexfs.client import model_catalog
from cortexfs.service.instance import require
from ctxtool.commands.provider import _models


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument(
        "--model", action="append", default=[], metavar="ID", help="instead of the server's list"
    )


def run(args: argparse.Namespace) -> None:
    instance = require()
    provider = model_catalog.find_provider(instance, args.name)
    if args.model:
        _models.adopt(instance, provider, _models.named(args.model))
    else:
        _models.refresh(instance, provider)
