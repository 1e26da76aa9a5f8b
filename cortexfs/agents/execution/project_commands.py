"""A project's `setup` and `check`, as a run and a take both use them."""

import shlex

from cortexfs.abi.controls import AgentFile
from cortexfs.agents.definition import AgentDefinition
from cortexfs.sandbox.spec import WORKSPACE, working_path


def _may_write(agent: AgentDefinition) -> bool:
    return agent.sandbox_policy().access("mount", "workspace") == "write"


def setup_of(agent: AgentDefinition) -> str:
    """An agent that only reads could not install anything."""
    setup = agent.project().granted.setup
    return setup if setup and _may_write(agent) else ""


def check_of(agent: AgentDefinition) -> str:
    """Return the check for a run that names none. An agent that only reads has broken nothing."""
    check = agent.project().granted.check
    return check if check and _may_write(agent) else agent.read(AgentFile.check)


def as_script(agent: AgentDefinition, command: str) -> str:
    """The project's own commands start at its top, wherever the session does."""
    project = agent.project().granted
    if command not in (project.setup, project.check):
        return command
    top = working_path(WORKSPACE, agent.grants.workspace)
    return f"cd {shlex.quote(top)} || exit; {command}"
