"""Instances, sockets, socket activation and the supervisor."""
