"""What `ctx hook` is to an adapted coding agent, for one under `ctx run`. It runs in the sandbox.

Its arguments are the coding agent's name and the event. It has no rights of its own: it asks the
runtime over the sandbox's channel, as `tsh` does.
"""

import os
import sys
from typing import Any

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, explain
from cortexfs.adapters import hooks
from cortexfs.adapters.coding_agents import CODING_AGENTS, permission_reply
from cortexfs.tools.protocol import HookEvent, Result, SandboxToolRequest


def _send(kind: Any, asked: HookEvent) -> Result:
    from tsh.direct import ask_runtime

    return ask_runtime(SandboxToolRequest("", msgspec.to_builtins(asked), hook=kind))


def _judge_command(name: str) -> dict[str, Any]:
    """Return the reply to a shell command that is about to run. Any failure refuses it."""
    try:
        given = hooks.read_event().get("tool_input")
        command = given.get("command", "") if isinstance(given, dict) else ""
        result = _send("command", HookEvent("", command=str(command)))
    except (CtxError, OSError) as error:
        result = Result.of(explain(error))
    if result.error:
        return CODING_AGENTS[name].refusal(result.content)
    return permission_reply(result.content, "ask") if result.content else {}


def _ask(kind: str, event: dict[str, Any]) -> str:
    paths = hooks.edited_paths(event, str(event.get("cwd") or os.getcwd()))
    session = str(event.get("session_id"))
    if kind == "prompt" and event.get("agent_id"):
        session += (
            f"/{event['agent_id']}"  # A subagent's conversation is not the one to go on with.
        )
    asked = HookEvent(session, hooks.prompt_in(event), paths)
    asked.answer = hooks.answer_in(event) if kind == "answer" else ""
    result = _send(kind, asked)
    if result.error:
        raise OSError(result.content)
    return result.content


def main() -> None:
    name, kind = sys.argv[1:]
    if kind == "command":
        print(frames.dumps(_judge_command(name)))
    else:
        hooks.serve(name, kind, lambda event: _ask(kind, event))
