"""Remove an MCP server, with its tools and your keys for it.

Agents' policies are not changed.
"""

import argparse
import os

from cortexfs.host.console import say
from cortexfs.mcp.install import installer
from cortexfs.service.instance import require


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the server's name")


def run(args: argparse.Namespace) -> None:
    instance = require()
    had_files = installer.remove_private_files(instance, args.name)
    locations = (found for found in installer.installed(instance) if found.name == args.name)
    # Only root can remove a --system server, so other users remove just their own keys.
    if had_files and not any(os.access(location.folder, os.W_OK) for location in locations):
        say(f"removed your keys and files for the MCP server {args.name}")
        return
    installer.existing(instance, args.name).remove()
    say(f"removed the MCP server {args.name}")
