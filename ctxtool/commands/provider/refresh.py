"""Add the new models that a provider's server lists.

It also updates prices, and fills in missing windows. It removes no model, and changes no value that
you have set.
"""

import argparse

from cortexfs.client import model_catalog
from cortexfs.operations import provider_models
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
        report = provider_models.add_by_id(instance, provider, args.model)
    else:
        report = provider_models.refresh(instance, provider)
    _models.show(instance, report)
