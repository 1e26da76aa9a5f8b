"""Unix sockets at paths of any length, and the list of the sockets that should exist."""

import os
import socket

from cortexfs.abi.names import socket_key
from cortexfs.host import files
from cortexfs.service import bare_socket
from cortexfs.service.instance import Instance

WANTED = "sockets"
CHANGED = "sockets.changed"
# The guard is listed like an object, though it has no file in the mount. Its socket starts a user's
# watcher.
GUARD = "guard"
# Likewise the process that indexes a user's memory in the background.
INDEXER = "indexer"


def listen(path: str, mode: int = 0o600) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    files.remove_if_exists(path)
    with bare_socket.short_address(path) as address:
        listener.bind(address)
    os.chmod(path, mode)
    listener.listen(socket.SOMAXCONN)
    return listener


def connect(path: str, timeout: float = 5.0) -> socket.socket:
    """Like `bare_socket.connect`, for a caller that needs all the methods of a socket."""
    return socket.socket(fileno=bare_socket.connect(path, timeout).detach())


def publish_wanted(instance: Instance, objects: list[str]) -> None:
    """Tell the holder of the sockets, the supervisor or systemd, which objects need one."""
    text = "".join(f"{socket_key(path)} {path}\n" for path in sorted(objects))
    files.replace(f"{instance.runtime}/{WANTED}", text.encode(), durable=False, mode=0o644)
    if instance.managed:
        files.replace(f"{instance.runtime}/{CHANGED}", b"", durable=False, mode=0o644)


def read_wanted(instance: Instance) -> dict[str, str]:
    """Return the published list: each socket's key, with its object's path below the root."""
    try:
        with open(f"{instance.runtime}/{WANTED}") as file:
            return dict(line.split() for line in file)
    except FileNotFoundError:
        return {}
