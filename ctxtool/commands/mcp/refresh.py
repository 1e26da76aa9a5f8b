"""Ask servers for their tools again, and say which are new, changed or gone.

Nothing else changes a description or a schema. A new tool is allowed to no agent without --allow.
"""

import argparse

from cortexfs.abi.errors import CtxError, explain
from cortexfs.agents.definition import AgentDefinition
from cortexfs.host.console import warn
from cortexfs.mcp.install import installer
from cortexfs.service.instance import require
from ctxtool.commands.mcp import _shared
from ctxtool.common.memory_args import directory


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, every server")
    _shared.add_allow(parser)


def run(args: argparse.Namespace) -> int:
    instance, reports, status = require(), [], 0
    agents = [AgentDefinition.existing(instance, name) for name in args.allow]
    for place in [installer.existing(instance, n) for n in args.names] or installer.places(
        instance
    ):
        try:
            server = place.server()
            stored = place.stored_keys(server)
            keys = {name: stored.get(name) or _shared.key_value(name) for name in server.keys}
            reports.append(place.stock(server, keys, directory()))
            _shared.announce(args, reports[-1], agents)
        except (CtxError, OSError) as error:
            warn(f"{place.name} stays as it was: {explain(error)}")
            status = explain(error).status
    _shared.finish(args, reports)
    return status
