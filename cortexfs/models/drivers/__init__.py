"""One driver for each API format. `base.Driver` lists what a driver module must define.

Drivers do no I/O: they turn a request into a payload, and response bytes into events.
"""
