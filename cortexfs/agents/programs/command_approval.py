"""Ask about a coding agent's shell commands that the project's `approval` names.

A hook of the program brings each command here before it runs. As for our own shell, that stops an
agent which means well, and is no boundary.
"""

import os
from collections.abc import Awaitable, Callable

from cortexfs.abi.errors import CtxError
from cortexfs.abi.project_file import PROJECT_FILE
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.programs.known_programs import KnownProgram
from cortexfs.terminal.command_spec import CommandSpec
from cortexfs.tools.protocol import Result


async def decide(
    agent: AgentDefinition, approve: Callable[[str], Awaitable[None]] | None, command: str
) -> Result:
    """Return an error to refuse the command, and no text to let it run.

    Without `approve`, the program is to ask on its own screen, with the text of the result.
    """
    try:
        if agent.permissions().command_needs_approval(command):
            if not approve:
                return Result(f"{PROJECT_FILE} wants your approval for this command.")
            await approve(command)
    except CtxError as error:
        return Result.of(error)
    return Result("")


def warning(agent: AgentDefinition, program: KnownProgram | None, spec: CommandSpec) -> str:
    """Return what the user must know of the project's `approval` under this program, or ""."""
    if not (unasked := list(agent.project().approval)):
        return ""
    parts = []
    flags = set(map(os.fsdecode, spec["words"]))
    if program and program.has_tools and flags.isdisjoint(program.hookless_flags):
        is_on_terminal = spec["streams"][:2] == ["terminal", "terminal"]
        tools = {tool.name for tool in agent.tools()}
        commands = [entry for entry in unasked if entry not in tools]
        unasked = [entry for entry in unasked if entry in tools]
        if commands and is_on_terminal and not program.asks_for_hooks:
            parts.append(
                f"{', '.join(commands)} will wait for `ctx task answer` in another terminal"
            )
    if unasked:
        listed = ", ".join(unasked)
        parts.append(f"this program runs its own tools, so you are not asked about {listed}")
    return f"{'; '.join(parts)}, as {PROJECT_FILE} wants" if parts else ""
