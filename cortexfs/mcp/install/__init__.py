"""Add an MCP server to a folder of tools, and remove it again."""
