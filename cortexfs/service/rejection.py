"""Ending a connection with an error that every kind of client can read."""

import os
import socket
from contextlib import suppress

import trio

from cortexfs.abi import frames, relay_frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Error
from cortexfs.abi.text import escape


def reject(connected: trio.socket.SocketType | socket.socket, error: CtxError) -> None:
    """Send an error, in the frames of a relay or as a JSON event, and close the connection."""
    with connected, suppress(OSError):
        data = frames.line(Error.of(error))
        if os.fsencode(connected.getpeername()).startswith(relay_frames.SOCKET_NAME):
            message = f"{escape(str(error))}\n".encode(errors="replace")
            data = relay_frames.frame(relay_frames.STDERR, message)
            data += relay_frames.frame(relay_frames.EXIT, bytes([error.status]))
        os.write(connected.fileno(), data)
