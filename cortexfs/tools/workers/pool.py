"""The workers of a sandbox, as ctxterm drives them."""

import math
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

import msgspec
import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.runtime_status import WorkerStatus
from cortexfs.host import linux
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.tools.protocol import CHANNEL_FRAME_BYTES, Invocation, Result


def python_command(python: list[str], path: list[str], module: str) -> list[str]:
    """Return a command that runs `module.main()`, isolated from the agent's files and variables."""
    code = f"import sys; sys.path += [p for p in {path!a} if p not in sys.path]"
    return [*python, "-IS", "-c", f"{code}; from {module} import main; main()"]


def own_python() -> list[str]:
    """Return the command that started this interpreter, which may go through a loader."""
    with open("/proc/self/cmdline") as file:
        return file.read().partition("\0-IS\0")[0].split("\0")


class WorkerDied(Exception):
    """A worker ended during a call. The message says how."""


class Worker:
    """A Python process that serves calls, one at a time. Its pool owns it."""

    def __init__(self, output: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                python_command(own_python(), sys.path, "cortexfs.tools.workers.main"),
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._process.pid
        self._socket = trio.socket.from_stdlib_socket(ours)
        self._stream = JsonLineStream(trio.SocketStream(self._socket), CHANNEL_FRAME_BYTES)
        self._ended = False

    def alive(self) -> bool:
        return self._process.poll() is None

    async def call(self, invocation: Invocation) -> Result:
        with suppress(*DISCONNECTED, msgspec.DecodeError, CtxError):
            await self._stream.send(invocation)
            return msgspec.json.decode(await self._stream.line() or b"", type=Result)
        self.end()
        status = self._process.returncode
        how = f"status {status}" if status >= 0 else signal.strsignal(-status)
        raise WorkerDied(f"{invocation.tool} crashed ({how})")

    def end(self) -> None:
        """End the worker and all that it started. This may be called twice."""
        if not self._ended:
            self._ended = True
            linux.kill_descendants(self.pid)
            # The children of one that crashed are no longer below it, but they are in its group.
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
            self._socket.close()


async def _call_within(worker: Worker, invocation: Invocation, seconds: float | None) -> Result:
    """Run a call. A crash, a timeout or a cancellation ends the worker."""
    try:
        with trio.move_on_after(seconds or math.inf):
            return await worker.call(invocation)
        raise WorkerDied(f"{invocation.tool} timed out after {seconds:g} seconds")
    except BaseException:
        worker.end()
        raise


class _ResidentWorker(NamedTuple):
    worker: Worker
    version: str
    lock: trio.StrictFIFOLock


class WorkerPool:
    """The workers of one sandbox. ctxterm owns it, and it ends with the sandbox.

    One worker serves the core tools and executables. Each Python tool of a user has a resident
    worker of its own, which stays until the runtime's worker cache evicts it.
    """

    def __init__(self, output: int) -> None:
        """`output` is the descriptor that the workers print to."""
        self._output = output
        # A call made from within a call gets another worker. Ending that would end its daemons.
        self._idle = [Worker(output)]
        self._resident: dict[str, _ResidentWorker] = {}

    async def call(self, invocation: Invocation) -> Result:
        """Run a call. Raises WorkerDied if the worker crashed or ran out of time."""
        if invocation.kind == "python":
            return await self._call_resident(invocation)
        while self._idle and not self._idle[-1].alive():
            self._idle.pop().end()
        worker = self._idle.pop() if self._idle else Worker(self._output)
        result = await _call_within(worker, invocation, None)
        self._idle.append(worker)
        return result

    async def _call_resident(self, invocation: Invocation) -> Result:
        name = invocation.tool
        while (entry := self._resident.get(name)) and entry.lock.locked():
            if invocation.origin == "program":
                raise CtxError("EBUSY", f"{name} is in a call, and cannot be called from within it")
            async with entry.lock:
                pass
        if not entry or entry.version != invocation.version or not entry.worker.alive():
            self.evict(name)
            entry = _ResidentWorker(Worker(self._output), invocation.version, trio.StrictFIFOLock())
            self._resident[name] = entry
        entry.lock.acquire_nowait()
        try:
            result = await _call_within(entry.worker, invocation, invocation.timeout)
            if result.error == "ENOEXEC":
                entry.worker.end()  # Its import failed or it tried to exit: its state is unsound.
            return result
        finally:
            entry.lock.release()
            if self._resident.get(name) is not entry:
                entry.worker.end()

    def evict(self, tool: str) -> None:
        """End a tool's resident worker. One that is in a call ends after that call."""
        entry = self._resident.pop(tool, None)
        if entry and not entry.lock.locked():
            entry.worker.end()

    def workers(self) -> list[WorkerStatus]:
        """Return the resident workers that are alive, with their memory."""
        for tool in [tool for tool, entry in self._resident.items() if not entry.worker.alive()]:
            self.evict(tool)
        return [
            WorkerStatus(tool, linux.resident_bytes(entry.worker.pid))
            for tool, entry in self._resident.items()
        ]
