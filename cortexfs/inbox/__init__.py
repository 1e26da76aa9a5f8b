"""Messages and jobs that wait for an agent or for the user."""
