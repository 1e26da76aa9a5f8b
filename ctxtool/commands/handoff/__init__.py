"""Record the state of the work for whoever continues it."""
