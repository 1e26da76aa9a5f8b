"""The main function of a worker. It takes calls on stdin, and answers on the same socket."""

import os
import socket
import sys
from contextlib import suppress

import msgspec

from cortexfs.abi import frames
from cortexfs.host import linux
from cortexfs.tools.invoke import invoke
from cortexfs.tools.output import bounded
from cortexfs.tools.protocol import Invocation


def main() -> None:
    linux.adopt_orphans()
    linux.offer_to_oom_killer()
    # Move the socket aside, so that nothing a tool reads or prints can touch the frames.
    link = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # What a tool prints goes to the terminal, and should get there while the call runs.
    sys.stdout.reconfigure(write_through=True, line_buffering=True)  # type: ignore[union-attr]
    for line in link.makefile("rb"):
        result = invoke(msgspec.json.decode(line, type=Invocation))
        result.content = bounded(result.content)
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        link.sendall(frames.line(result))
        linux.reap_orphans()
