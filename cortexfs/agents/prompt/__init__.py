"""Building the request that a model gets: system prompt, history and compaction."""
