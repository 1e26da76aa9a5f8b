"""Remove a provider, its models and its key."""

import argparse
import os

from cortexfs.abi.errors import invalid
from cortexfs.abi.names import ALIASES
from cortexfs.client import model_catalog
from cortexfs.host.console import say
from cortexfs.models import secrets
from cortexfs.operations import provider_models
from cortexfs.service.instance import require


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the provider's name")


def run(args: argparse.Namespace) -> None:
    instance = require()
    provider = model_catalog.find_provider(instance, args.name)
    if provider.name == "debug":
        raise invalid("the debug provider is built in, and cannot be removed")
    before = {alias: provider_models.alias_target(instance, alias) for alias in ALIASES}
    provider.remove()
    secrets.remove(instance, provider)
    lines = [f"removed {provider.name}"]
    for alias, target in before.items():
        if not target.startswith(f"{provider.name}/"):
            continue
        if os.path.islink(own := f"{instance.home()}/model/{alias}"):
            os.unlink(own)
        if shared := provider_models.alias_target(instance, alias):
            lines.append(f"{instance.root}/model/{alias} now leads to {shared}")
        else:
            echo = model_catalog.resolve(instance, provider_models.NO_PROVIDER)
            provider_models.point(instance, alias, echo)
            lines.append(f"{instance.root}/model/{alias} now leads to {echo.ref}")
    say("\n".join(lines))  # Only now, so that a closed pipe cannot leave an alias dangling.
