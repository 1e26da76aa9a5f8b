"""Create an agent."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from cortexfs.abi.controls import AgentFile, Control
from cortexfs.abi.errors import CtxError
from cortexfs.abi.policy import Right, Rule, parse_policy
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client import model_catalog
from cortexfs.service.instance import Instance, require
from cortexfs.tools import catalog


class CreatedAgent(NamedTuple):
    """An agent that was created."""

    name: str
    path: str


def _copied(source: AgentDefinition, subject: str) -> dict[Control[Any], str]:
    files = {control: source.text(control) for control in source.controls.values()}
    own_rule = rf"(?m)^(\s*allow\s+){re.escape(source.subject)}(?=\s)"
    files[AgentFile.policy] = re.sub(own_rule, rf"\g<1>{subject}", files[AgentFile.policy])
    # Omit the identity files: the copy belongs to its creator and runs as its caller.
    return {control: text for control, text in files.items() if not control.names}


def _rights_for(instance: Instance, name: str) -> list[Right]:
    """Return the right to a tool, and the access to the workspace that it needs."""
    tool = catalog.find(catalog.search_path(instance), name)
    if tool is None:
        raise CtxError("ENOENT", f"there is no tool {name}", "list them with: tsh tools")
    rights = [Right("tool", name, "execute")]
    if tool.kind == "core":
        rights.append(Right("mount", "workspace", "read"))
        if not tool.has("readonly"):
            rights.append(Right("mount", "workspace", "write"))
    return rights


def create_agent(
    name: str,
    *,
    source: str | None = None,
    model: str | None = None,
    program: str | None = None,
    tools: Sequence[str] = (),
) -> CreatedAgent:
    """Create an agent, as a copy of `source` if that is given. Each tool is allowed and pinned."""
    instance = require()
    agent, subject = AgentDefinition.named(instance, name), f"{name}_t"
    if agent.exists():
        raise CtxError("EEXIST", f"there already is an agent {name}", "choose another name")
    files: dict[Control[Any], str] = {AgentFile.policy: "", AgentFile.pin: ""}
    rights = []
    if source:
        files = _copied(AgentDefinition.existing(instance, source), subject)
    if model or not source:
        model = files[AgentFile.model] = (model or "main").removeprefix("model/")
        model_catalog.resolve(instance, model)
        rights.append(Right("model", model, "use"))
    if program is not None:
        AgentFile.program.parse(program)
        files[AgentFile.program] = f"{program}\n"
    for tool in tools:
        rights += _rights_for(instance, tool)
        files[AgentFile.pin] = f"{files[AgentFile.pin].rstrip()}\n{tool}".lstrip()
    present = parse_policy(files[AgentFile.policy])
    rules = (Rule(subject, right) for right in dict.fromkeys(rights))
    added = "".join(f"{rule}\n" for rule in rules if rule not in present)
    files[AgentFile.policy] = f"{files[AgentFile.policy].rstrip()}\n{added}".lstrip()
    agent.create(files | {AgentFile.label: subject})
    return CreatedAgent(agent.name, agent.path)
