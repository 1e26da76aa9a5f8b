"""Building an agent's system prompt and declared tools from its files."""

import time

from cortexfs.abi import template
from cortexfs.abi.controls import AgentFile
from cortexfs.abi.messages import Function
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.prompt.context import Prefix
from cortexfs.agents.prompt.instructions import WorkspaceInstructions
from cortexfs.sandbox.spec import WORKSPACE, working_path
from cortexfs.tools.catalog import TSH, ToolObject


def _signature(tool: ToolObject) -> str:
    required = tool.function().parameters.get("required")
    return f"{tool.name}({', '.join(map(str, required)) if isinstance(required, list) else ''})"


def _describe_workspace(agent: AgentDefinition, workspace: str, copy: str, cwd: str) -> str:
    access = agent.sandbox_policy().access("mount", "workspace") if workspace else ""
    if not access:
        return f"You have no workspace. You start in {cwd}."
    how = "read-only " if access == "read" else ""
    top = working_path(WORKSPACE, workspace)
    private = " It is a private copy: the user reviews and applies your changes." if copy else ""
    return f"Your {how}workspace is {top}.{private}" + (
        "" if cwd == top else f" You start in {cwd}."
    )


def build_prefix(
    agent: AgentDefinition, workspace: str, copy: str, cwd: str, pinned: list[str]
) -> Prefix:
    """Declare the pinned tools and `tsh`. The prompt names the other tools, to save tokens."""
    tools = {tool.name: tool for tool in agent.tools() if tool.name != TSH.name}
    declared: list[Function] = [tools[name].function() for name in pinned if name in tools]
    others = ", ".join(_signature(tool) for name, tool in tools.items() if name not in pinned)
    values = {
        "system": agent.read(AgentFile.system),
        "agent": agent.name,
        "workspace": _describe_workspace(agent, workspace, copy, cwd),
        "cwd": cwd,
        "date": time.strftime("%Y-%m-%d"),
        "tools": f"Tools that tsh runs: {others}." if others else "",
    }
    parts = {"prompt": template.render(agent.read(AgentFile.template), values)}
    workspace_files = WorkspaceInstructions(agent.instance, agent.sandbox_policy(), workspace, copy)
    if instructions := workspace_files.instructions():
        parts[instructions[0]] = instructions[1]
    if "skill.read" in tools:
        parts["skills"] = workspace_files.listing()
    return Prefix({name: text for name, text in parts.items() if text}, [*declared, TSH])
