"""ctxterm: the first process of a sandbox. The runtime drives it over a socket.

A session's first tool call waits for this process to start, and nearly all of that time goes to
imports. So ctxterm uses asyncio, which loads in a third of trio's time.
"""

import gc
import importlib
import os
import socket
import stat
import sys

from cortexfs.host.quick_imports import WithoutTypingExtensions
from cortexfs.host.runtime_sockets import take_connections
from cortexfs.tools.workers.spawn import fork_worker

USAGE = """\
usage: ctxterm

The first process of an agent's sandbox. The agent runtime starts it; you do not run it yourself.
To use an agent's terminal: ctx agent start|watch|attach|stop AGENT"""


def serve_terminal(connections: list[int]) -> None:
    connection, requests = (socket.socket(fileno=fd) for fd in connections)
    gc.disable()  # Imports leave no garbage. Each process turns it on again after its own.
    sys.meta_path.insert(0, WithoutTypingExtensions())
    # What both need is imported once. The rest of their imports then run side by side.
    for module in ("subprocess", "cortexfs.tools.protocol"):
        importlib.import_module(module)
    reading, writing = os.pipe()
    worker = fork_worker(writing)
    from cortexfs.terminal import terminal

    gc.freeze()
    gc.enable()
    terminal.run(connection, requests, (reading, writing), worker)


def _is_socket(descriptor: str) -> bool:
    path = f"/proc/self/fd/{descriptor}"
    return descriptor.isdecimal() and os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode)


def main() -> None:
    if len(sys.argv) != 3 or not all(map(_is_socket, sys.argv[1:])):
        asked = sys.argv[1:] in (["--help"], ["-h"])
        print(USAGE, file=sys.stdout if asked else sys.stderr)
        sys.exit(0 if asked else 2)
    serve_terminal(take_connections())
