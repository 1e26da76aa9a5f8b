"""Store or remove a provider's key, or show whether one is stored.

`set` reads the key from standard input, or prompts for it.
"""

import argparse
import os
import sys
from contextlib import redirect_stdout

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name
from cortexfs.client import model_catalog
from cortexfs.client.objects import Object
from cortexfs.host.console import warn
from cortexfs.models import secrets
from cortexfs.models.presets import preset_of
from cortexfs.operations import provider_models
from cortexfs.operations.providers import store_key
from cortexfs.service.instance import require
from ctxtool.commands.provider import _models
from ctxtool.common import keys
from ctxtool.common.printing import add_json, show_result


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("set", "status", "rm"), help="what to do with the key")
    add("name", metavar="NAME", help="the provider's name")
    summary = "read the key from this variable"
    add("--from-env", nargs="?", const="", metavar="VARIABLE", help=summary)
    add("--private", action="store_true", help="for a provider that you will add with --private")
    add_json(parser)
    # Accept stray arguments, or the parser's error would print a key that was given as one.
    parser.set_defaults(rest=[])


def run(args: argparse.Namespace) -> None:
    if args.rest:
        raise invalid(
            "there are arguments left over; never give a key as one, as other users can see it",
            "pipe the key in, or type it at the prompt; see: ctx provider secret --help",
        )
    instance = require()
    own = Object("provider", f"{instance.home()}/model/{check_name(args.name, 'provider')}")
    shared = Object("provider", f"{instance.root}/model/{args.name}")
    provider = own if args.private or own.exists() else shared
    if provider is shared and secrets.belongs_to_root(instance):
        if os.path.lexists(shared.path):
            raise CtxError("EACCES", f"the key of {args.name} is root's", "add your own provider")
        provider = own
    if args.action == "rm":
        secrets.remove(instance, provider)
    elif args.action == "set" and args.from_env is None:
        store_key(instance, provider, keys.read("key: "), warn)
    elif args.action == "set":
        usual = preset_of(provider).key_variables
        key = secrets.key_from_environment((args.from_env,) if args.from_env else usual)
        store_key(instance, provider, key, warn)
    secret = secrets.load(instance, provider)
    origin = secret.origin if secret else ""
    state = f"set for {origin}" if origin else "set" if secret else "not set"
    fields = {"provider": provider.name, "set": bool(secret), "origin": origin or None}
    show_result(args, fields, f"the key of {provider.name} is {state}")
    is_usable = args.action == "set" and provider.exists()
    if is_usable and not model_catalog.models_of(instance, provider):
        with redirect_stdout(sys.stderr if args.json else sys.stdout):
            _models.show(instance, provider_models.refresh(instance, provider))
