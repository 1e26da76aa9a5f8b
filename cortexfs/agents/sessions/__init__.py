"""How sessions are stored and found, and which workspace each one has."""
