"""Trust a project's file, and manage the projects of memory."""
