"""tsh.config. For an agent the runtime answers in its place, from the session."""

import os
from typing import Annotated

from pydantic import Field

from cortexfs.abi.controls import TshFile
from cortexfs.tools.function import tool
from cortexfs.tools.hosted_context import ToolContext
from cortexfs.tools.loaded import config_files, config_text, default_config

Count = Annotated[int, Field(ge=1, le=4096)]


@tool(name="tsh.config", direct=True)
async def config(
    context: ToolContext,
    /,
    max_loaded_tools: Count | None = None,
    cache_capacity: Count | None = None,
    window_percent: Annotated[int, Field(ge=1, le=100)] | None = None,
) -> str:
    """Read the tool shell's settings, or set some. An agent's change holds for its session only."""
    given = {
        "max_loaded_tools": max_loaded_tools,
        "cache_capacity": cache_capacity,
        "window_percent": window_percent,
    }
    if changes := {key: value for key, value in given.items() if value is not None}:
        shared, own = config_files(context.instance)
        file = shared if os.access(shared.folder, os.W_OK) and not own.exists() else own
        lines = file.text(TshFile.config).splitlines() if file.exists() else []
        kept = [line for line in lines if line.partition("=")[0].strip() not in changes]
        os.makedirs(file.folder, exist_ok=True)
        file.write(TshFile.config, "\n".join([*kept, config_text(changes)]))
    return config_text(default_config(context.instance))
