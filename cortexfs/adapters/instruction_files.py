"""Choose the file for our instructions, so that it hides none of the project's own.

Most coding agents read only the first that exists of several files, such as CLAUDE.md and
AGENTS.md. Creating an earlier one would silently take the project's rules away from them.

If the project has only CLAUDE.md and the coding agent does not read that, the block goes there and
AGENTS.md becomes a link to it. A file that holds only our block and hides the other is removed by
`ctx adapt` or the next `ctx up`. Until then, the `start` hook passes the hidden rules on. Our own
agents ignore the block.
"""

import json
import os
from collections.abc import Iterable
from importlib import resources

from cortexfs.adapters.coding_agents import CODING_AGENTS, CodingAgent
from cortexfs.host import files

_CURSOR = CODING_AGENTS["cursor"]


def template(name: str) -> str:
    return resources.files("cortexfs").joinpath(f"data/adapters/{name}").read_text()


def plugin_code(name: str, hook: list[str], events: Iterable[str]) -> str:
    """Return the plugin by which a coding agent runs the command `hook` at these events."""
    code = template("hook.js").replace("EVENTS", json.dumps(list(events)))
    return code.replace("COMMAND", json.dumps([*hook, name])) + template(f"{name}.js")


def _is_only_ours(project: str, name: str) -> bool:
    block = f"<!-- cortexfs:begin --> {template('instructions.md')} <!-- cortexfs:end -->"
    return files.read_text(f"{project}/{name}").split() == block.split()


def _own_file(project: str, names: tuple[str, ...]) -> str:
    """Return the first of these files that the project has, other than one that we made."""
    for name in names:
        if os.path.isdir(path := f"{project}/{name}"):
            if set(files.visible_names(path)) - {os.path.basename(_CURSOR.instructions)}:
                return name
        elif os.path.exists(path) and not _is_only_ours(project, name):
            return name
    return ""


def choose(agent: CodingAgent, project: str) -> tuple[str, str, dict[str, str]]:
    """Return the file for our block, the text that it starts with if new, and any link to make."""
    own = _own_file(project, agent.reads)
    if own == os.path.dirname(_CURSOR.instructions):
        return _CURSOR.instructions, _CURSOR.front_matter, {}
    if not own and agent.instructions == "AGENTS.md" and _own_file(project, ("CLAUDE.md",)):
        # This one reads no CLAUDE.md, and those that do would read an AGENTS.md instead.
        return "CLAUDE.md", "", {"AGENTS.md": "CLAUDE.md"}
    return own or agent.instructions, agent.front_matter, {}


def hidden_from(agent: CodingAgent, project: str) -> tuple[str, str] | None:
    """Return a file with only our block, and the project's file that it hides from `agent`."""
    first = next((name for name in agent.reads if os.path.exists(f"{project}/{name}")), "")
    own = _own_file(project, agent.reads)
    return (first, own) if own and first != own and _is_only_ours(project, first) else None


def hiding(project: str) -> dict[str, str]:
    """Return each file of ours that hides AGENTS.md or CLAUDE.md, with the one that it hides."""
    found = (hidden_from(CODING_AGENTS[name], project) for name in ("claude-code", "opencode"))
    return dict(filter(None, found))
