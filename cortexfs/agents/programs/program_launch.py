"""What a coding agent's module is given at a start, and what it returns.

Settings travel in flags and variables, so the program's own files in the agent's home stay the
user's. Each program's nested sandbox and its approvals are off, since ours is the boundary.
"""

import shlex
from dataclasses import dataclass, field
from typing import Any, NamedTuple

BRIEF_FILE = "/tmp/cortexfs/memory.md"
# For a model whose own figures are not known.
WINDOW, MAX_TOKENS = 128_000, 16_000
# How long a call of our MCP server may take. One may wait for the user's answer.
ANSWER_SECONDS = 7 * 86400


class FrontSettings(NamedTuple):
    """How a program reaches our HTTP front, and the model behind it."""

    url: str
    token: str
    model: str
    """The provider's id, from which a program knows what the model can do."""
    small_model: str
    is_native: bool
    """Whether the provider speaks the program's own API format, so that nothing is translated."""
    window: int | None
    max_tokens: int | None


class LaunchContext(NamedTuple):
    """What a row of the table may use."""

    arguments: list[str]
    """The user's own."""
    conversation: str
    """The id of the session's conversation, if it has one."""
    has_copy: bool
    front: FrontSettings | None
    """None if the program signs in by itself."""
    has_network: bool
    folders: list[str]
    """The workspace and the starting directory."""
    brief: str
    memory_server: list[str]
    """The command of our MCP server, or nothing if the agent may not use memory."""
    hook: list[str]
    """The command of our hooks, which takes the arguments of `ctx hook`."""
    has_memory: bool


@dataclass
class Launch:
    """What to add to the user's command. `flags` come before the user's own arguments."""

    arguments: list[str]
    flags: list[str] = field(default_factory=list)
    variables: dict[str, str | None] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    json_defaults: dict[str, dict[str, Any]] = field(default_factory=dict)


def hook_settings(context: LaunchContext, name: str) -> dict[str, list[dict[str, Any]]]:
    """Return the settings for a program's hooks, by its own names for the events.

    The run itself gives the brief, captures the turns and records failed calls.
    """
    from cortexfs.adapters.coding_agents import CODING_AGENTS

    settings, found = CODING_AGENTS[name].hooks, {}
    assert settings
    matchers = {"start": "compact", "edit": settings.editing_tools}
    for kind in ("start", "edit", "prompt") if context.has_memory else ("prompt",):
        entry = settings.entry(shlex.join([*context.hook, name, kind]))
        matcher = matchers.get(kind)
        found[settings.events[kind]] = [entry | ({"matcher": matcher} if matcher else {})]
    return found


def pinned(context: LaunchContext, flag: str) -> list[str]:
    """Return the arguments, with `flag` naming the session's conversation for `--continue`."""
    if not context.conversation:
        return context.arguments
    found: list[str] = []
    for index, word in enumerate(context.arguments):
        if word == "--":
            return found + context.arguments[index:]
        if word in ("-pc", "-cp"):
            found.append("-p")
        is_latest = word in ("-c", "--continue", "-pc", "-cp")
        found.append(f"{flag}={context.conversation}" if is_latest else word)
    return found
