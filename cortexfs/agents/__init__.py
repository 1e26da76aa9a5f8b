"""The agent runtime: the process that holds one agent's conversations with one user."""
