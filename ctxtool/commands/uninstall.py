"""Remove a tool that you installed.

Agents' policies are not changed.
"""

import argparse
import os
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import check_name
from cortexfs.host.console import say
from cortexfs.service.instance import require
from cortexfs.tools.catalog import TSH, ToolObject


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the tool's name")
    parser.add_argument("--system", action="store_true", help="remove it from tool/, for all users")


def run(args: argparse.Namespace) -> None:
    instance, name = require(), check_name(args.name, "tool")
    shared = ToolObject("tool", f"{instance.root}/tool/{name}")
    tool = shared if args.system else ToolObject("tool", f"{instance.home()}/tool/{name}")
    visible = tool if tool.exists() else shared
    if visible.exists() and (visible.shipped or name == TSH.name):
        remedy = f"to deny it to an agent: ctx policy revoke AGENT tool:{name} execute"
        raise CtxError("EPERM", f"{name} is part of CortexFS", remedy)
    if not tool.exists():
        other = f"it is installed for every user: ctx uninstall --system {name}"
        remedy = other if shared.exists() else "list them with: tsh tools"
        raise CtxError("ENOENT", f"there is no tool {name} in {os.path.dirname(tool.path)}", remedy)
    tool.remove()
    with suppress(FileNotFoundError):
        os.unlink(tool.path)  # A program that was put beside its folder by hand.
    say(f"removed {tool.path}")
