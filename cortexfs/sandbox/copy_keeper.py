"""The process that keeps a private copy's snapshots mounted beneath its folder, in a namespace.

The kernel would let two overlays write one folder, and corrupt it. So each copy is mounted once,
here, and every sandbox that shows it starts inside this namespace.

Usage: copy_keeper FOLDER WORK LOCK LOWER...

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
_REMOUNT, _DETACH = 0x20, 2


def _mount(tree: str, work: str, lower: list[str]) -> None:
    premount.enter_namespaces()
    # Without `volatile`, unmounting syncs the whole file system, which can take seconds. With it,
    # the kernel leaves a mark that refuses the next mount.
    with suppress(FileNotFoundError):
        os.unlink(f"{work}/work/incompat/volatile/dirty")
    with suppress(FileNotFoundError):
        os.rmdir(f"{work}/work/incompat/volatile")
    premount.mount_overlay(tree, lower, tree, work, ",volatile")


def _serve(listener: socket.socket, first: socket.socket, tree: str) -> None:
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
                    # An overlay caches its lookups, and would miss what the user's editor has
                    # saved in the folder. A remount drops them.
                    premount.mount("", tree, "", _REMOUNT)
                    ready.send(READY)
            except OSError:
                if ready in clients:
                    clients.remove(ready)
                    ready.close()


def main() -> None:
    tree, work, lock_file, *lower = sys.argv[1:]
    with open(lock_file, "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The last keeper may still be unmounting.
        with socket.socket(fileno=0) as listener:
            first = listener.accept()[0]
            try:
                _mount(tree, work, lower)
            except OSError as error:
                with suppress(ConnectionError):
                    first.send(os.fsencode(str(error)))
                return
            _serve(listener, first, tree)
        premount.libc.umount2(os.fsencode(tree), _DETACH)
        # The kernel closes this folder to everyone, which would fail the user's backup.
        with suppress(OSError):
            os.chmod(f"{work}/work", 0o700)
