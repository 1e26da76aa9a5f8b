"""List the providers, or one provider's models."""

import argparse
from typing import Any

from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.client import model_catalog
from cortexfs.client.objects import Object
from cortexfs.models import secrets
from cortexfs.service.instance import Instance, require
from ctxtool.common.printing import add_json, show_table

_MAX_NAMES = 4


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="list this provider's models")
    add_json(parser)


def _row(instance: Instance, provider: Object, whole: bool) -> dict[str, Any]:
    names = [model.name for model in model_catalog.models_of(instance, provider)]
    if not whole and len(names) > _MAX_NAMES:
        names[_MAX_NAMES - 1 :] = [f"and {len(names) - _MAX_NAMES + 1} more"]
    return {
        "name": provider.name,
        "driver": provider.read(ProviderFile.driver),
        "url": provider.read(ProviderFile.gguf) or provider.read(ProviderFile.url),
        "key": secrets.is_stored(instance, provider),
        "models": names,
    }


def run(args: argparse.Namespace) -> None:
    instance = require()
    if args.name:
        models = model_catalog.models_of(instance, model_catalog.find_provider(instance, args.name))
        rows = [
            {"model": model.ref, "id": model.id, "window": model.read(ModelFile.window)}
            | {key: model.read(ModelFile.price).get(key) for key in ("input", "output")}
            for model in models
        ]
    else:
        providers = model_catalog.providers(instance)
        rows = [_row(instance, provider, args.json) for provider in providers]
    show_table(args, rows)
