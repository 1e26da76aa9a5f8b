"""Internal: other programs' memory as records. Each format has `locate` and `take`."""
