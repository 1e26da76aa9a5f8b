"""Runs whose work is done by another program in the sandbox, such as a coding agent."""
