"""Connect other coding agents to CortexFS: its MCP server, instructions, skills and hooks."""
