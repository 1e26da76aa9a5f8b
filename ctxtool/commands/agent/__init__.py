"""Create, run and inspect agents."""
