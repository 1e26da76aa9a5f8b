"""A sandbox for one command, and the runtime's handle on that command."""

import marshal
import os
import socket
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, cast

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.messages import image_type
from cortexfs.abi.paths import within
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import Bind, SandboxSpec
from cortexfs.terminal import command_host
from cortexfs.terminal.command_spec import CommandSpec
from cortexfs.tools.protocol import Result

_PASTED = "/run/cortexfs/pasted"
# By then the run has been stored, so the two do not fight over the GIL.
_REMOVE_AFTER_SECONDS = 0.015


class CommandReport(NamedTuple):
    """A command has exited with `status`, or `signal` has killed it or only stopped it."""

    status: int = 0
    signal: int = 0
    is_stopped: bool = False


def add_pasted_folder(spec: SandboxSpec) -> None:
    """Show a folder for the images that the user pastes. It ends with the sandbox."""
    os.makedirs(f"{spec.folder}/pasted", exist_ok=True)
    spec.steps.append(Bind(f"{spec.folder}/pasted", _PASTED, own=True))


class CommandProcess:
    """A command that runs in a sandbox. It ends with that sandbox at the latest."""

    def __init__(self, sandbox: Sandbox, control: trio.socket.SocketType, fds: list[int]) -> None:
        self.fds = fds
        """The outer ends of its terminal and pipes. Whoever takes one from here closes it."""
        self.output = ""
        """The end of what it has printed, from which the sandbox explains a failure."""
        self.has_failed = False
        self.has_started = True
        """False if it could not be executed, which is known only with `confirms_start`."""
        self._sandbox = sandbox
        self._stream = trio.SocketStream(control)
        self._sending = trio.StrictFIFOLock()

    async def signal(self, number: int) -> None:
        """Send a signal, or one of `command_host`'s two requests for job control."""
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async with self._sending:
                await self._stream.send_all(bytes([number]))

    async def next_report(self) -> CommandReport:
        data = b""
        with suppress(trio.BrokenResourceError):
            while len(data) < 2 and (piece := await self._stream.receive_some(2 - len(data))):
                data += piece
        if len(data) < 2:
            await self._sandbox.stop()
            raise CtxError("ECONNRESET", f"{self._sandbox.stop_reason} before the command did")
        kind, number = data[:1], data[1]
        self.has_failed = kind != command_host.STOPPED and number != 0
        if kind == command_host.EXITED:
            return CommandReport(status=number)
        return CommandReport(signal=number, is_stopped=kind == command_host.STOPPED)


class CommandSandbox(Sandbox):
    """A session's sandbox that is started for a command. Tool calls work in it as in any other."""

    program = command_host.__name__
    add_files: Callable[[SandboxSpec], None] | None = None
    """Adds what only this command needs, such as the instructions of a coding agent."""

    def fill_spec(self, spec: SandboxSpec) -> None:
        super().fill_spec(spec)
        if self.add_files:
            self.add_files(spec)

    def remove_folder(self, folder: str) -> None:
        """The caller should not wait for this, which can take a tenth of a short command's time."""
        threading.Timer(_REMOVE_AFTER_SECONDS, super().remove_folder, [folder]).start()

    def save_pasted(self, path: str, image: bytes) -> str:
        """Return where the sandbox shows an image of the user's, or "" to leave its path alone."""
        workspace, kind = self.spec.workspace, image_type(image)
        if not kind or (workspace and within(os.path.normpath(path), workspace)):
            return ""
        name = f"{os.urandom(4).hex()}.{kind.removeprefix('image/')}"
        # Only a coding agent has the folder.
        with suppress(OSError), open(f"{self.spec.folder}/pasted/{name}", "xb") as file:
            file.write(image)
            return f"{_PASTED}/{name}"
        return ""

    async def _spawn(self, control: trio.socket.SocketType, spec: CommandSpec) -> CommandProcess:
        with suppress(trio.BrokenResourceError, ConnectionError):
            await trio.SocketStream(control).send_all(marshal.dumps(cast(Any, spec)))
            await trio.lowlevel.wait_readable(control)
            with socket.fromfd(control.fileno(), control.family, control.type) as plain:
                outcome, fds, _, _ = socket.recv_fds(plain, 1, 4, socket.MSG_DONTWAIT)
            if fds:
                for fd in fds:
                    os.set_inheritable(fd, False)
                process = CommandProcess(self, control, fds)
                process.has_started = outcome == command_host.STARTED
                return process
        raise CtxError("ENXIO", "the sandbox could not start the command", "see: ctx doctor")

    @asynccontextmanager
    async def command(self, spec: CommandSpec) -> AsyncIterator[CommandProcess]:
        """Start the sandbox's one command. To the monitors, all of its life is one call."""
        for monitor in self.monitors:
            await monitor.before_call()
        with (
            self._monitored(os.fsdecode(b" ".join(spec["words"]))),
            await self.sockets.new(socket.AF_UNIX) as control,
        ):
            process = await self._spawn(control, spec)
            try:
                yield process
            finally:
                while process.fds:
                    os.close(process.fds.pop())
        if not self.stopping:
            self._explain(Result(process.output, "EIO" if process.has_failed else ""))
