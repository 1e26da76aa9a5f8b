"""The process that a connection to an object's socket starts: a runtime, or the guard.

Its argument is the socket's key.
"""

import sys

from cortexfs.abi.names import socket_key
from cortexfs.service.activation import run_service
from cortexfs.service.lifecycle import instance_from
from cortexfs.service.sockets import GUARD


def _run(key: str, flags: list[str]) -> None:
    # Each is imported only here, so that neither process pays for the other's modules.
    if key == socket_key(GUARD):
        from cortexfs.guard import watcher

        run_service("guard", lambda: watcher.main(instance_from(flags)))
    from cortexfs.agents.server import service

    run_service(key, lambda: service.main(key))


if __name__ == "__main__":
    _run(sys.argv[1], sys.argv[2:])
