"""Store and search what was learned and decided."""
