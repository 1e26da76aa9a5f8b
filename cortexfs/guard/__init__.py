"""The guard keeps versions of agents' instructions and settings, and repairs damage to them."""

# The key of the watcher's status file.
KEY = "_guard"
