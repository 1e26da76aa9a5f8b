"""Adding an MCP server to a folder of tools, and removing it."""
