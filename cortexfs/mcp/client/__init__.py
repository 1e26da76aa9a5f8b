"""MCP servers as tools. Only `bridge` and what it imports load the SDK, which is slow to."""
