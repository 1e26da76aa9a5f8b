"""Handle a hook event of another coding agent.

`ctx adapt` sets up hooks that run this, with the event as JSON on standard input. `start` prints
the memory brief. `tool` records a failed call for `ctx lesson reflect`. An error is reported on
standard error with exit status 0, so that it never stops the coding agent.
"""

import argparse
import os
import sys
from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.limits import FRAME_BYTES
from cortexfs.adapters import hooks
from cortexfs.adapters.coding_agents import CODING_AGENTS
from cortexfs.host.console import warn
from cortexfs.service.instance import locate
from ctxtool.common.memory_args import directory


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", choices=CODING_AGENTS, metavar="CODING_AGENT", help="the calling program")
    add("event", choices=("start", "tool"), help="a session's start or a tool call")


def _event_directory(event: dict[str, Any]) -> str:
    roots = event.get("workspace_roots")
    named = [event.get("cwd"), *(roots if isinstance(roots, list) else ())]
    folders = (path for path in named if isinstance(path, str) and os.path.isdir(path))
    return next(folders, directory())


def _answer(args: argparse.Namespace, event: dict[str, Any]) -> dict[str, Any]:
    extra = event.get("extra")
    is_later = isinstance(extra, dict) and extra.get("is_first_turn") is False
    # Some coding agents run a hook on every turn or call, so return before the slow imports.
    if is_later if args.event == "start" else not hooks.failure_in(event):
        return {}
    from cortexfs.mcp.client.sandbox import user_environment
    from cortexfs.mcp.server.project_tools import ClientToolContext
    from ctxtool.common.instance import keep_up

    keep_up(instance := locate())
    workspace = user_environment(instance, os.path.realpath(_event_directory(event))).workspace
    if args.event == "tool":
        hooks.record(instance, args.name, workspace, event)
        return {}
    brief = ClientToolContext(instance, workspace, args.name).brief()
    return CODING_AGENTS[args.name].reply(brief) if brief else {}


def run(args: argparse.Namespace) -> None:
    answer: dict[str, Any] = {}
    try:
        data = sys.stdin.buffer.read(FRAME_BYTES) if sys.stdin and not sys.stdin.isatty() else b""
        answer = _answer(args, frames.parse_object(data.strip() or b"{}", "the hook's input"))
    except (CtxError, OSError) as error:
        warn(f"ctx hook: {explain(error)}")
    print(frames.dumps(answer))
