"""A sandbox's way to the network: an HTTP proxy, and the dialling and relaying behind it."""
