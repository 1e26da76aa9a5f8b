"""Add the new models that a provider's server lists.

Existing models are neither removed nor changed.
"""

import argparse

from cortexfs.client import model_catalog
from cortexfs.service.instance import require
from ctxtool.commands.provider import _models


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the provider's name")
    summary = "add this model instead of asking the server"
    parser.add_argument("--model", action="append", default=[], metavar="ID", help=summary)


def run(args: argparse.Namespace) -> None:
    instance = require()
    provider = model_catalog.find_provider(instance, args.name)
    if args.model:
        _models.add_listed(instance, provider, _models.from_ids(args.model))
    else:
        _models.refresh(instance, provider)
