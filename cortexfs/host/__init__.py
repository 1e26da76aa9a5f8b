"""Helpers for the operating system. Nothing here knows about CortexFS instances."""
