"""Coding agents that sign in by themselves, as with a subscription, and the hosts that they need.

The program keeps its token in the agent's home, in one file that all sessions share, and talks to
its vendor through the proxy's tunnel. No code of ours opens that file or that tunnel.
"""

from collections.abc import Collection

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.policy import Right
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.programs.known_programs import KnownProgram


def remember(agent: AgentDefinition, program: KnownProgram) -> str:
    """Make the program sign in by itself from now on. Returns a notice, if that is new."""
    if program.name in (names := agent.read(AgentFile.login)):
        return ""
    agent.write(AgentFile.login, "".join(f"{name}\n" for name in (*names, program.name)))
    return (
        f"{program.name} now uses its own login in every run of {agent.name} that names no model;"
        f" to end that, take it out of {agent.quoted_path(AgentFile.login)}"
    )


def missing_hosts(
    agent: AgentDefinition, program: KnownProgram, also: Collection[Right] = ()
) -> list[Right]:
    """Return the vendor's hosts that the agent lacks, and that a rule of its own would allow."""
    rights = [Right("network", host, "connect") for host in program.vendor_hosts]
    now, granted = agent.permissions(also=also), agent.permissions(also={*also, *rights})
    return [right for right in rights if now.refusal(right) and not granted.refusal(right)]
