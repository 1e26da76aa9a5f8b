"""Internal: checkpoints of a workspace, and taking a run back."""
