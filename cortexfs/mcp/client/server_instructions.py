"""The text in which a server says how its tools are used.

It is stored in the server's definition, and is checked like a description. The model gets it in its
system prompt if one of the server's tools is pinned, and otherwise when it first loads or calls
one.
"""

from collections.abc import Iterable
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.mcp.client import server_definition
from cortexfs.tools.catalog import ToolObject


def instructions_for(tools: Iterable[ToolObject]) -> dict[str, str]:
    """Return the instructions of these tools' servers, as parts of a prompt by their names."""
    parts = {}
    for file in dict.fromkeys(tool.code for tool in tools if tool.kind == "mcp"):
        with suppress(CtxError, OSError):  # A call of the tool reports that.
            if (server := server_definition.load(file)).instructions:
                heading = f"The MCP server {server.name} says of its tools, named {server.name}.*:"
                parts[f"mcp {server.name}"] = f"{heading}\n{server.instructions}"
    return parts
