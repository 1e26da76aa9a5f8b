"""CortexFS. `cortexfs.sdk` is the only public module; all others are internal and may change.

Every executable file under /ctx imports this package, so it must import nothing.
"""

__version__ = "0.2.0"
