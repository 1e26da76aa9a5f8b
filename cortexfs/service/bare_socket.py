"""Connect to a Unix socket at a path of any length.

`ctx run` needs no more than this, so it uses `_socket`: the enums of `socket` take 2 ms to load.
"""

import _socket
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cortexfs.abi.errors import CtxError
from cortexfs.host import files


@contextmanager
def short_address(path: str) -> Iterator[str]:
    """Yield another name for `path` that fits in the 107 bytes of a socket address."""
    folder, name = os.path.split(path)
    with files.closing_fd(os.open(folder, os.O_PATH | os.O_DIRECTORY)) as fd:
        yield f"/proc/self/fd/{fd}/{name}"


def connect(path: str, timeout: float = 5.0) -> _socket.socket:
    """Connect, retrying for `timeout` seconds, since a new object's socket may not exist yet."""
    deadline = time.monotonic() + timeout
    while True:
        client = _socket.socket(_socket.AF_UNIX)
        try:
            with short_address(path) as address:
                client.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            client.close()
            if time.monotonic() >= deadline:
                cause = f"nothing listens on {path}"
                raise CtxError("ECONNREFUSED", cause, "look for the cause: ctx doctor") from None
            time.sleep(0.01)
        except OSError as error:
            client.close()
            raise OSError(error.errno, error.strerror, path) from None
        else:
            return client


def receive_descriptors(over: _socket.socket, size: int, at_most: int) -> tuple[bytes, list[int]]:
    """Return some data, and the descriptors that came with it."""
    data, extras, _, _ = over.recvmsg(size, _socket.CMSG_LEN(at_most * 4))
    packed = b"".join(payload for _, kind, payload in extras if kind == _socket.SCM_RIGHTS)
    return data, memoryview(packed).cast("i").tolist()
