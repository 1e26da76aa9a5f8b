"""Use MCP servers as tools, or run CortexFS as one."""
