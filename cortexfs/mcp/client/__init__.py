"""Calling MCP servers as tools. The MCP SDK is slow to import, so only `bridge` loads it."""
