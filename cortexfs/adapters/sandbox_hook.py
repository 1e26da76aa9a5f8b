"""What `ctx hook` is to an adapted coding agent, for one under `ctx run`. It runs in the sandbox.

Its arguments are the coding agent's name and the event. It has no rights of its own: it asks the
runtime over the sandbox's channel, as `tsh` does.
"""

import os
import sys
from typing import Any

import msgspec

from cortexfs.adapters import hooks
from cortexfs.tools.protocol import HookEvent, SandboxToolRequest


def _ask(kind: Any, event: dict[str, Any]) -> str:
    from tsh.direct import ask_runtime

    paths = hooks.edited_paths(event, str(event.get("cwd") or os.getcwd()))
    session = str(event.get("session_id"))
    if kind == "prompt" and event.get("agent_id"):
        session += (
            f"/{event['agent_id']}"  # A subagent's conversation is not the one to go on with.
        )
    asked = HookEvent(session, hooks.prompt_in(event), paths)
    result = ask_runtime(SandboxToolRequest("", msgspec.to_builtins(asked), hook=kind))
    if result.error:
        raise OSError(result.content)
    return result.content


def main() -> None:
    name, kind = sys.argv[1:]
    hooks.serve(name, kind, lambda event: _ask(kind, event))
