"""The processes that run tools inside a sandbox, and the cache that keeps them warm."""
