"""This process as the caller of a model, in place of a relay at the other end of a socket."""

import os
import select
import sys

import trio

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.limits import FRAME_BYTES, read_within
from cortexfs.abi.transcript import Piece, Transcript
from cortexfs.service.relay_server import RelayClient


class LocalClient(RelayClient):
    """Reads and writes this process's own streams and files. It lasts for one command."""

    def __init__(self, program: str, arguments: list[str], paths: dict[str, str]) -> None:
        """`paths` maps the folders that messages may name to those that the user knows."""
        self.object = self.run = ""
        self.program = f"ctx exec {program}"
        self.arguments = [os.fsencode(word).decode(errors="replace") for word in arguments]
        self.terminals = {fd for fd in (0, 1, 2) if os.isatty(fd)}
        self.transcript = Transcript(1 in self.terminals, 2 in self.terminals)
        self._has_input = bool(sys.stdin) and 0 not in self.terminals
        self._paths = paths

    async def write(self, *pieces: Piece) -> None:
        for fd, text in pieces:
            if fd == 2:
                for real, known in self._paths.items():
                    text = text.replace(real, known)
            data = memoryview(text.encode())
            while data:
                select.select([], [fd], [])
                try:
                    data = data[os.write(fd, data) :]
                except BrokenPipeError:
                    raise trio.BrokenResourceError from None  # As for a relay that has left.

    async def _request(self, kind: bytes, data: bytes, what: str) -> bytes:
        """Read the file that `data` names, or else standard input."""
        try:
            with open(data or 0, "rb", closefd=bool(data)) as file:
                return read_within(file.read, FRAME_BYTES, what)
        except OSError as error:
            raise invalid(f"cannot read {what}: {error.strerror}") from None

    async def _exit(self, status: int) -> None:
        """Do nothing: `run_command` returns the status to this same process."""

    async def redirect(self, address: str) -> None:
        raise CtxError("ENOTCONN", "a conversation needs CortexFS to run", "start it with: ctx up")

    async def open_repl(self) -> None:
        await self.redirect("")
