"""The `run` request, with which `ctx run` asks a runtime for a command.

It is sent before `command_client` is loaded, so that the runtime works meanwhile. Frames are
written with `json`, which loads faster than msgspec.
"""

import _socket
import binascii
import fcntl
import json
import os
import re
import termios
from contextlib import suppress

from cortexfs.abi.errors import invalid
from cortexfs.build_variables import for_builds

# What programs need to know about the terminal. The sandbox's other variables are its own.
_TERMINAL_VARIABLES = ("TERM", "COLORTERM", "COLORFGBG", "TERM_PROGRAM", "NO_COLOR", "FORCE_COLOR")


def _encoded(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _check_descriptors(words: list[str]) -> None:
    """Refuse a word that names one of our extra descriptors, as a shell's `<(...)` does."""
    for word in words:
        if named := re.fullmatch(r"(?:\S*[=@])?(/(?:dev|proc/self)/fd/([0-9]{1,9}))", word):
            with suppress(OSError):  # One that is closed here is the command's own business.
                if int(named[2]) > 2 and os.get_inheritable(int(named[2])):
                    raise invalid(
                        f"{named[1]} cannot be passed: the sandbox gets only the standard streams",
                        "use a pipe or a file in the project, or: ctx run bash -c 'cat <(...)'",
                    )


def command_request(words: list[str]) -> dict[str, object]:
    """Return the fields of a `run` request that describe a command and this process."""
    _check_descriptors(words)
    os.umask(umask := os.umask(0))
    return {
        "command": [_encoded(os.fsencode(word)) for word in words],
        "directory": os.getcwd(),
        "env": for_builds(dict(os.environ)),
        "variables": {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ},
        "umask": umask,
    }


def _stream_kinds() -> list[str]:
    kinds = ["terminal" if os.isatty(fd) else "pipe" for fd in range(3)]
    # One pipe for both keeps their order.
    if kinds[2] == "pipe" and os.path.samestat(os.fstat(1), os.fstat(2)):
        kinds[2] = "stdout"
    return kinds


def is_in_foreground(terminal: int) -> bool:
    """Whether our job is in the foreground of a terminal."""
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, so job control does not apply.
        return True


def terminal_size(terminal: int) -> bytes:
    return fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8))


class OwnStreams:
    """This process's standard streams, as they were when the request was sent."""

    def __init__(self) -> None:
        self.kinds = _stream_kinds()
        self.terminal = next((fd for fd in (1, 2, 0) if self.kinds[fd] == "terminal"), None)
        self.is_shared = self.kinds[:2] != ["terminal"] * 2
        """Whether other programs of a pipeline may use the terminal too."""
        self.is_foreground = not self.is_shared and is_in_foreground(1)


def send_frame(runtime: _socket.socket, frame: dict[str, object]) -> None:
    with suppress(ConnectionError):  # The next read says that the runtime has gone.
        runtime.sendall(json.dumps(frame, ensure_ascii=False).encode() + b"\n")


def send_request(
    runtime: _socket.socket, request: dict[str, object], *, detach: bool = False
) -> OwnStreams:
    """Ask for a command that has streams like ours, or with `detach`, a terminal of its own."""
    streams = OwnStreams()
    request = request | {"op": "run", "streams": streams.kinds}
    request["is_foreground"] = streams.is_foreground
    if detach:
        request |= {"streams": ["terminal"] * 3, "is_foreground": True, "detach": True}
    if streams.terminal is not None:
        request["size"] = _encoded(terminal_size(streams.terminal))
        if not detach:
            request["modes"] = _encoded(fcntl.ioctl(streams.terminal, termios.TCGETS, bytes(64)))
    send_frame(runtime, request)
    return streams
