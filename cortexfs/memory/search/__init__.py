"""The search index over memory, and the ranking of its passages."""
