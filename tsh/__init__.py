"""tsh, the tool shell."""
