"""How other processes use the mount and the sockets."""
