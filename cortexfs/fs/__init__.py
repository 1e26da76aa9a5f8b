"""The FUSE mount, which shows the state directory as /ctx."""
