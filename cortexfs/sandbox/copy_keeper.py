"""The process that keeps a private copy's snapshots mounted beneath its folder, in a namespace.

The kernel would let two overlays write one folder, and corrupt it. So each copy is mounted once,
here, and every sandbox that shows it starts inside this namespace.

Usage: copy_keeper FOLDER WORK LOCK LOWER...

Standard input is a listening socket. A client gets the two namespaces as descriptors, or else the
reason why the mount failed. Each byte that it sends asks for a refresh. The process ends with its
last client.

A sandbox waits for this module's imports, so it uses `_socket`, and does without `contextlib`.
"""

import _socket as socket
import fcntl
import os
import select
import sys

from cortexfs.host.runtime_sockets import send_descriptors
from cortexfs.sandbox import premount

READY = b"+"
_REMOUNT, _DETACH = 0x20, 2


def _mount(tree: str, work: str, lower: list[str]) -> None:
    premount.enter_namespaces()
    # Without `volatile`, unmounting syncs the whole file system, which can take seconds. With it,
    # the kernel leaves a mark that refuses the next mount.
    if os.path.exists(mark := f"{work}/work/incompat/volatile"):
        if os.path.exists(f"{mark}/dirty"):
            os.unlink(f"{mark}/dirty")
        os.rmdir(mark)
    premount.mount_overlay(tree, lower, tree, work, ",volatile")


def _accept(listener: socket.socket) -> socket.socket:
    return socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]


def _answer(client: socket.socket, answer: bytes, descriptors: list[int]) -> None:
    try:  # noqa: SIM105
        send_descriptors(client, answer, descriptors)
    except ConnectionError:
        pass  # It was killed while it waited. The next read from it says so.


def _serve(listener: socket.socket, first: socket.socket, tree: str) -> None:
    spaces = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("user", "mnt")]
    clients = [first]
    _answer(first, READY, spaces)
    while clients:
        for ready in select.select([listener, *clients], [], [])[0]:
            try:
                if ready is listener:
                    clients.append(_accept(listener))
                    _answer(clients[-1], READY, spaces)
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
        listener = socket.socket(fileno=0)
        first = _accept(listener)
        try:
            _mount(tree, work, lower)
        except OSError as error:
            _answer(first, os.fsencode(str(error)), [])
            return
        _serve(listener, first, tree)
        listener.close()
        premount.libc.umount2(os.fsencode(tree), _DETACH)
        # The kernel closes this folder to everyone, which would fail the user's backup.
        try:  # noqa: SIM105
            os.chmod(f"{work}/work", 0o700)
        except OSError:
            pass
