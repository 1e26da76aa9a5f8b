"""agent.call and agent.create."""

from collections.abc import Sequence

from cortexfs.tools.function import tool
from cortexfs.tools.hosted_context import ToolContext


@tool(
    name="agent.call",
    parameters={
        "agent": "Its name.",
        "task": "All that it needs to know: it sees none of your conversation.",
        "session": "A session of its own to continue.",
    },
)
async def call(context: ToolContext, /, agent: str, task: str, session: str = "") -> str:
    """Hand a task to another agent, on this workspace, and return its answer."""
    return await context.call_agent(agent, task, session)


@tool(
    name="agent.create",
    parameters={
        "name": "The new agent's name.",
        "policy": "Its rights.",
        "system": "Its instructions.",
        "mounts": "The lines of your mount file that it gets.",
    },
)
async def create(
    context: ToolContext,
    /,
    name: str,
    policy: list[str],
    system: str = "",
    mounts: Sequence[str] = (),
) -> str:
    """Make a child agent with some of your own rights.

    policy holds rights such as "tool:fs.read execute" and "mount:workspace read". system is its
    instructions, and mounts holds lines of your mount file.
    """
    context.create_agent(name, system, policy, list(mounts))
    return f"created the agent {name}"
