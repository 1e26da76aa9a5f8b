"""One module for each command of ctx. Names that start with `_` are shared code."""
