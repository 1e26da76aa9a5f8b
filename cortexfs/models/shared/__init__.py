"""How a shared instance lets every user call providers without seeing the machine's keys."""
