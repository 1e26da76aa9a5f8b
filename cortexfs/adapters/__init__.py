"""Giving other coding agents our server, instructions, skills and hooks."""
