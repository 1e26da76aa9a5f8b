"""The checks behind `ctx doctor` and `ctx file check`."""
