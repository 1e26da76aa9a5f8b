"""The REPL in which a user talks to an agent or a model."""
