"""The hosts that a coding agent needs to sign in by itself, and allowing them all at once."""

import os
from collections.abc import Iterable

from cortexfs.abi.policy import Right, parse_right_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.programs import own_login
from cortexfs.agents.programs.known_programs import known_program
from cortexfs.service.instance import require


def missing(agent: str, command: str, allowed: Iterable[str]) -> list[str]:
    """Return those that the user can add to the policy. `allowed` are the rights of `--allow`."""
    definition = AgentDefinition.existing(require(), agent)
    program = known_program(os.fsencode(command))
    if not (program and os.access(definition.folder, os.W_OK)):
        return []
    rights = own_login.missing_hosts(definition, program, set(map(parse_right_line, allowed)))
    return [right.name for right in rights]


def allow(agent: str, hosts: Iterable[str]) -> None:
    definition = AgentDefinition.existing(require(), agent)
    for host in hosts:
        definition.allow(Right("network", host, "connect"))
