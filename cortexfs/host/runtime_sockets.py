"""A first process's two connections to the runtime.

This uses `_socket`, since the enums of `socket` would double the start of the command host.
"""

import _socket
import os
import sys

from cortexfs.host.own_process import keep_memory_private


def take_connections() -> list[int]:
    """Return the runtime's two connections, for frames and for sockets, out of children's reach.

    The arguments are their descriptors. They cannot be the standard streams, since bwrap's init
    keeps those, and any process of the sandbox may look into it.
    """
    keep_memory_private()
    descriptors = [int(word) for word in sys.argv[1:]]
    for fd in descriptors:
        os.set_inheritable(fd, False)
    return descriptors


def send_descriptors(over: _socket.socket, message: bytes, descriptors: list[int]) -> None:
    packed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in descriptors)
    over.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])


def supply_socket(requests: _socket.socket, family: bytes) -> None:
    """Answer a request of `sandbox.inner_sockets` with a new TCP socket of that family."""
    try:
        made = _socket.socket(family[0])
    except OSError:  # This kernel may lack IPv6.
        requests.send(family)
        return
    try:
        send_descriptors(requests, family, [made.fileno()])
    finally:
        made.close()
