"""Handle a hook event of another coding agent.

`ctx adapt` sets up hooks that run this, with the event as JSON on standard input. `start` prints
the memory brief, and `prompt` what memory has on the user's message. `prompt` and `answer` capture
the turn. `edit` holds an edit back once, if a lesson names its file. `tool` records a failed call
for `ctx lesson reflect`. An error is reported on standard error with exit status 0, so that it
never stops the coding agent.
"""

import argparse
import os
from typing import Any

from cortexfs.abi.errors import CtxError
from cortexfs.adapters import hooks
from cortexfs.adapters.coding_agents import CODING_AGENTS
from cortexfs.service.instance import Instance, locate


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", choices=CODING_AGENTS, metavar="CODING_AGENT", help="the calling program")
    add("event", choices=tuple(hooks.EVENTS), help="what has happened, or is about to")


def _event_directory(event: dict[str, Any]) -> str:
    roots = event.get("workspace_roots")
    named = [event.get("cwd"), *(roots if isinstance(roots, list) else ())]
    folders = (path for path in named if isinstance(path, str) and os.path.isdir(path))
    return os.path.realpath(next(folders, "") or os.getcwd())


def _workspace(instance: Instance, folder: str) -> str:
    from cortexfs.sandbox.workspace_paths import workspace_for

    try:
        return workspace_for(instance, folder)
    except CtxError:
        return ""


def _handle(args: argparse.Namespace, event: dict[str, Any]) -> str:
    from cortexfs.tools.protocol import in_sandbox

    if in_sandbox():  # An adapted project under `ctx run`, which has set up hooks of its own.
        return ""
    from cortexfs.adapters.hook_session import HookSession

    if (instance := locate()).health() != "ready":
        from ctxtool.common.starting import keep_up

        keep_up(instance)
    workspace = _workspace(instance, folder := _event_directory(event))
    if args.event == "tool":
        hooks.record(instance, args.name, workspace, event)
        return ""
    session = HookSession(instance, args.name, workspace, event)
    if args.event == "edit":
        return session.edit(folder)
    return {"start": session.start, "prompt": session.prompt, "answer": session.answer}[
        args.event
    ]()


def run(args: argparse.Namespace) -> None:
    hooks.serve(args.name, args.event, lambda event: _handle(args, event))
