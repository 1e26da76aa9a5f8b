"""A run while it goes on: its events, its questions and its budget."""
