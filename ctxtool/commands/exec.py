"""Run a model, agent or tool by name.

For example: ctx exec model/main "hello"

A model also works while the instance is down, with no mount and no FUSE. It then uses the stored
settings or, if there are none, a vendor's usual key variable.
"""

import argparse

from cortexfs.abi.errors import invalid
from cortexfs.host.console import warn
from cortexfs.service.instance import locate


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("object", metavar="CLASS/NAME", help="such as model/main or agent/coder")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="ARG", help="passed to its file")


def run(args: argparse.Namespace) -> int:
    instance = locate()
    family, _, name = args.object.removeprefix(f"{instance.root}/").partition("/")
    if family not in ("model", "agent", "tool") or not name:
        raise invalid(f"{args.object!r} is not CLASS/NAME", "the classes are model, agent and tool")
    # Each way needs its own slow imports.
    if family == "model" and instance.health() != "ready":
        from cortexfs.fs.state import as_root
        from cortexfs.models.unmounted import call_model
        from ctxtool.common.local_client import LocalClient

        client = LocalClient(f"model/{name}", args.rest, {as_root(instance).root: instance.root})
        return call_model(instance, name, client, warn)
    from ctxtool.common.object_args import execute

    return execute(family, name, args.rest)
