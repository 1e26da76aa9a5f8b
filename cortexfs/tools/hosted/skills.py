"""skill.read."""

from cortexfs.tools.function import tool
from cortexfs.tools.hosted_context import ToolContext


@tool(
    name="skill.read",
    readonly=True,
    parameters={
        "name": "The skill's name.",
        "file": "A file in its folder.",
    },
)
async def read(context: ToolContext, /, name: str, file: str = "SKILL.md") -> str:
    """Read a skill's instructions, or another file that they mention."""
    return context.skill(name, file)
