"""The ctx command. Its modules are internal, and may change in any release."""
