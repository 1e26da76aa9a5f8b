"""Conversations, runs, and the loop between a model and its tools."""
