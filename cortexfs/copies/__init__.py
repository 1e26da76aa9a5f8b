"""Private copies of a workspace: where they are kept, what changed in them, and applying that."""
