"""The process that keeps one private copy mounted, over its workspace's path, in a namespace.

The kernel would let two overlays write one layer, and corrupt it. So each copy is mounted once,
here, and every sandbox that shows it starts inside this namespace.

Standard input is a listening socket. A client gets the two namespaces as descriptors, or else the
reason why the mount failed. Each byte that it sends asks for a refresh. The process ends with its
last client.
"""

import fcntl
import os
import select
import socket
import sys
from contextlib import suppress

from cortexfs.sandbox import premount

READY = b"+"
_REMOUNT, _BIND, _DETACH = 0x20, 0x1000, 2


def _mount(workspace: str, folder: str, is_full: bool) -> None:
    premount.enter_namespaces()
    if is_full:
        premount.mount(f"{folder}/tree", workspace, "", _BIND)
    else:
        premount.mount_overlay(workspace, folder, "")


def _serve(listener: socket.socket, first: socket.socket, workspace: str, is_full: bool) -> None:
    spaces = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("user", "mnt")]
    clients: list[socket.socket] = []

    def admit(client: socket.socket) -> None:
        with suppress(ConnectionError):  # It may have been killed while it waited.
            socket.send_fds(client, [READY], spaces)
            clients.append(client)

    admit(first)
    while clients:
        for ready in select.select([listener, *clients], [], [])[0]:
            try:
                if ready is listener:
                    admit(listener.accept()[0])
                elif not ready.recv(1):
                    raise ConnectionResetError
                else:
                    # An overlay caches its lookups in the real tree. A remount drops them.
                    if not is_full:
                        premount.mount("", workspace, "", _REMOUNT)
                    ready.send(READY)
            except OSError:
                if ready in clients:
                    clients.remove(ready)
                    ready.close()


def main() -> None:
    workspace, folder = sys.argv[1:]
    is_full = os.path.isdir(f"{folder}/tree")
    with open(f"{folder}/lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The last keeper may still be unmounting.
        with socket.socket(fileno=0) as listener:
            first = listener.accept()[0]
            try:
                _mount(workspace, folder, is_full)
            except OSError as error:
                with suppress(ConnectionError):
                    first.send(os.fsencode(str(error)))
                return
            _serve(listener, first, workspace, is_full)
        premount.libc.umount2(os.fsencode(workspace), _DETACH)
