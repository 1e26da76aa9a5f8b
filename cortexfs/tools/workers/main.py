"""The main function of a worker. It takes calls on stdin, and answers on the same socket."""

import gc
import importlib
import os
import socket
import sys
from contextlib import suppress

import msgspec

from cortexfs.abi import frames
from cortexfs.host import linux, own_process
from cortexfs.tools.invoke import invoke
from cortexfs.tools.output import bounded
from cortexfs.tools.protocol import Invocation

_USUAL_TOOLS = ("shell", "read", "find")


def main() -> None:
    own_process.adopt_orphans()
    own_process.offer_to_oom_killer()
    # Move the socket aside, so that nothing a tool reads or prints can touch the frames.
    link = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # What a tool prints goes to the terminal, and should get there while the call runs.
    sys.stdout.reconfigure(write_through=True, line_buffering=True)  # type: ignore[union-attr]
    for module in _USUAL_TOOLS:  # The first call cannot come before ctxterm is ready.
        importlib.import_module(f"cortexfs.tools.core.{module}")
    gc.freeze()
    gc.enable()
    for line in link.makefile("rb"):
        result = invoke(msgspec.json.decode(line, type=Invocation))
        result.content = bounded(result.content)
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        link.sendall(frames.line(result))
        linux.reap_orphans()
