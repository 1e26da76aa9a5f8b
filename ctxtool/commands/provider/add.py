"""Add a provider and its models.

The names that --preset takes are presets, which need at most a key. Prices and windows are filled
in where they are known.
"""

import argparse

from cortexfs.abi.controls import DRIVERS
from cortexfs.host.console import warn
from cortexfs.models.presets import PRESETS
from cortexfs.operations.providers import NewProvider, add_provider
from cortexfs.service.instance import require
from ctxtool.commands.provider import _models
from ctxtool.common import keys


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="a preset, or a name of your choice")
    add("--preset", choices=PRESETS, help="use this preset under another name")
    add("--driver", choices=DRIVERS, help="the API format (default: the preset's, or openai-chat)")
    summary = "the server's address, such as http://HOST/v1"
    add("--base-url", default="", metavar="URL", help=summary)
    add("--model", action="append", default=[], metavar="ID", help="add only this model")
    summary = "store the key that this variable holds (default: the preset's variable)"
    add("--key-from-env", nargs="?", const="", metavar="VARIABLE", help=summary)
    add("--private", action="store_true", help="add it to your home, for you alone")
    add("--gguf", metavar="FILE", help="serve this file with llama.cpp, started on demand")
    add("--server", metavar="COMMAND", help="for --gguf: the llama-server command and its flags")


def run(args: argparse.Namespace) -> None:
    new = NewProvider(
        args.name,
        preset=args.preset,
        driver=args.driver,
        base_url=args.base_url,
        models=args.model,
        key_from_env=args.key_from_env,
        is_private=args.private,
        gguf=args.gguf or "",
        server=args.server or "",
    )
    added = add_provider(new, keys.offer_to_store, warn)
    if added.models:
        _models.show(require(), added.models)
    if added.lacks_key:
        warn(f"added {added.name}; now store its key: ctx provider secret set {added.name}")
