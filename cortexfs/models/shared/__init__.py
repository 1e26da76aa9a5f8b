"""Let every user of a shared instance call the machine's providers without seeing the keys."""
