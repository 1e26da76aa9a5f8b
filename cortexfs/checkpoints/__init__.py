"""Checkpoints of a workspace, which let the user review and undo an agent's run."""
