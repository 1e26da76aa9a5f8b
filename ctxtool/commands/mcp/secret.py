"""Store your keys for an MCP server.

Each key is read from its environment variable, or else from a prompt or standard input. Every user
has their own keys, even for a server that was added with --system.
"""

import argparse

from cortexfs.abi.errors import invalid
from cortexfs.host.console import say
from cortexfs.mcp.install import installer
from cortexfs.service.instance import require
from ctxtool.commands.mcp import _installation


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the server's name")


def run(args: argparse.Namespace) -> None:
    instance = require()
    server = installer.existing(instance, args.name).server()
    if not server.keys:
        raise invalid(f"{server.name} takes no key", "add it again with --key VARIABLE")
    may_read = len(server.keys) == 1
    keys = {name: _installation.key_value(name, may_read=may_read) for name in server.keys}
    installer.write_keys(server.private(instance), keys)
    say(f"stored {', '.join(keys)} for {server.url or ' '.join(server.command)}")
