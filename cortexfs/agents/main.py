"""The process that a connection to an object's socket starts: a runtime, the guard or the indexer.

Its argument is the socket's key.
"""

import gc
import sys

from cortexfs.host.quick_imports import WithoutTypingExtensions

if __name__ == "__main__":
    sys.meta_path.insert(0, WithoutTypingExtensions())
    # A caller waits during the imports, which leave little garbage. `run_service` turns it on.
    gc.disable()

from cortexfs.abi.names import socket_key
from cortexfs.service.activation import run_service
from cortexfs.service.lifecycle import instance_from
from cortexfs.service.sockets import GUARD, INDEXER


def _run(key: str, flags: list[str]) -> None:
    # Each is imported only here, so that no process pays for another's modules.
    if key == socket_key(GUARD):
        from cortexfs.guard import watcher

        run_service("guard", lambda: watcher.main(instance_from(flags)))
    if key == socket_key(INDEXER):
        from cortexfs.memory.search import indexer

        run_service("indexer", lambda: indexer.main(instance_from(flags)))
    from cortexfs.agents.server import service

    gc.set_threshold(10_000)  # Each run would reach the default many times.
    run_service(key, lambda: service.main(key))


if __name__ == "__main__":
    _run(sys.argv[1], sys.argv[2:])
