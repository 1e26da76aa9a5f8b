"""List the MCP servers, without starting any."""

import argparse
import shlex
from typing import Any

from cortexfs.abi.errors import CtxError
from cortexfs.mcp.install import installer
from cortexfs.service.instance import require
from ctxtool.common.printing import add_json, show_table

define = add_json


def _row(location: installer.InstallLocation, as_json: bool) -> dict[str, Any]:
    tools = [tool.name for tool in location.tools()]
    row: dict[str, Any] = {"name": location.name, "tools": tools if as_json else len(tools)}
    try:
        server = location.server()
    except CtxError as error:
        return row | {
            "sealed": None,
            "network": None,
            "hosts": [],
            "keys": [],
            "server": error.cause,
        }
    return row | {
        "sealed": server.isolated,
        "network": bool(server.network or server.url or server.hosts),
        "hosts": server.hosts,
        "keys": server.keys,
        "server": server.url or shlex.join(server.command),
    }


def run(args: argparse.Namespace) -> None:
    show_table(args, [_row(location, args.json) for location in installer.installed(require())])
