"""Bringing the watcher back after a crash.

Only a connection starts a service, and after a crash nobody would make one. So a small child
waits on a pipe, and knocks if the pipe closes with no farewell.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PROGRAM = """
import _socket, posix, sys
if not posix.read(0, 1):
    _socket.socket(_socket.AF_UNIX).connect_ex(sys.argv[1])
"""


@contextmanager
def reviving(socket: str) -> Iterator[None]:
    folder, name = os.path.split(socket)  # The whole path may not fit in an address.
    command = [sys.executable, "-IS", "-c", _PROGRAM, name]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, cwd=folder)
    try:
        yield
    finally:
        child.communicate(b"x")
