"""CortexFS as an MCP server for other coding agents."""
