"""Remove an MCP server, with its tools and your keys for it. Agents keep their rules."""

import argparse
import os

from cortexfs.host.console import say
from cortexfs.mcp.install import installer
from cortexfs.service.instance import require


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")


def run(args: argparse.Namespace) -> None:
    instance = require()
    had_files = installer.forget(instance, args.name)
    places = (place for place in installer.places(instance) if place.name == args.name)
    # One for every user is root's to remove, and that leaves the other users' keys.
    if had_files and not any(os.access(place.folder, os.W_OK) for place in places):
        say(f"removed your keys and files for the MCP server {args.name}")
        return
    installer.existing(instance, args.name).remove()
    say(f"removed the MCP server {args.name}")
