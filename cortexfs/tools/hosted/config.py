"""tsh.config.

When an agent calls it, it changes only that agent's session. Outside an agent, it edits the file. A
user who may not write to that file gets their own, `home/UID/tool/tsh.d/config`, whose keys take
precedence.
"""

from typing import Annotated

from pydantic import Field

from cortexfs.tools.function import tool
from cortexfs.tools.hosted_context import ToolContext
from cortexfs.tools.loaded import check_config, config_text

# The bounds only describe the schema. The parser of the `config` file enforces them.
Count = Annotated[int, Field(json_schema_extra={"minimum": 1, "maximum": 4096})]
Percent = Annotated[int, Field(json_schema_extra={"minimum": 1, "maximum": 100})]


@tool(
    name="tsh.config",
    direct=True,
    parameters={
        "max_loaded_tools": "How many tools may be loaded at once.",
        "cache_capacity": "How many tools stay resident.",
        "window_percent": "The share of that cache which is kept for new tools.",
    },
)
async def config(
    context: ToolContext,
    /,
    max_loaded_tools: Count | None = None,
    cache_capacity: Count | None = None,
    window_percent: Percent | None = None,
) -> str:
    """Read the tool shell's settings, or set some. An agent's change holds for its session only."""
    given = {
        "max_loaded_tools": max_loaded_tools,
        "cache_capacity": cache_capacity,
        "window_percent": window_percent,
    }
    changes = {key: value for key, value in given.items() if value is not None}
    check_config(changes)
    return config_text(await context.configure_tools(changes))
