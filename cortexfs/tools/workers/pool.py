"""The workers of a sandbox, as ctxterm drives them."""

import asyncio
import os
import signal
from contextlib import suppress
from typing import NamedTuple

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import KIB
from cortexfs.abi.runtime_status import WorkerStatus
from cortexfs.host import procfs
from cortexfs.tools.protocol import CHANNEL_FRAME_BYTES, Invocation, Result
from cortexfs.tools.workers.spawn import WorkerProcess, spawn_worker

# Most calls end sooner than another worker could start, so a call waits this long for a busy one.
_PATIENCE_SECONDS = 0.03


class WorkerDied(Exception):
    """A worker ended during a call. The message says how."""


class Worker:
    """A Python process that serves calls, one at a time. Its pool owns it."""

    def __init__(self, started: WorkerProcess) -> None:
        self.pid, self._socket = started
        self._socket.setblocking(False)
        self._status: int | None = None

    def alive(self) -> bool:
        # It is not reaped here, so that its pid cannot be reused before `end`.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._status is None and not os.waitid(os.P_PID, self.pid, flags)

    async def call(self, invocation: Invocation) -> Result:
        loop, answer = asyncio.get_running_loop(), bytearray()
        with suppress(OSError, ValueError, RecursionError):
            await loop.sock_sendall(self._socket, frames.line(invocation))
            while data := await loop.sock_recv(self._socket, 64 * KIB):
                answer += data
                if b"\n" in data or len(answer) > CHANNEL_FRAME_BYTES:
                    break
            return msgspec.json.decode(answer, type=Result)
        status = self.end()
        how = f"status {status}" if status >= 0 else signal.strsignal(-status)
        raise WorkerDied(f"{invocation.tool} crashed ({how})")

    def end(self) -> int:
        """End the worker and all that it started, and return its status. It may be called twice."""
        if self._status is None:
            procfs.kill_descendants(self.pid)
            # The children of one that crashed are no longer below it, but they are in its group.
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            procfs.send_signal(self.pid)  # One that has just been forked has no group yet.
            self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            self._socket.close()
        return self._status


async def _call_within(worker: Worker, invocation: Invocation, seconds: float | None) -> Result:
    """Run a call. A crash, a timeout or a cancellation ends the worker."""
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds or None):
                return await worker.call(invocation)
        raise WorkerDied(f"{invocation.tool} timed out after {seconds:g} seconds")
    except BaseException:
        worker.end()
        raise


class _ResidentWorker(NamedTuple):
    worker: Worker
    version: str


class WorkerPool:
    """The workers of one sandbox. ctxterm owns it, and it ends with the sandbox.

    One worker serves the core tools and executables. Each Python tool of a user has a resident
    worker of its own, which stays until the runtime's worker cache evicts it.
    """

    def __init__(self, output: int, first: WorkerProcess) -> None:
        """`output` is the descriptor that the workers print to, as `first` does already."""
        self._output = output
        # A call made from within a call gets another worker. Ending that would end its daemons.
        self._idle = [Worker(first)]
        self._returned = asyncio.Event()
        self._resident: dict[str, _ResidentWorker] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def call(self, invocation: Invocation) -> Result:
        """Run a call. Raises WorkerDied if the worker crashed or ran out of time."""
        if invocation.kind == "python":
            return await self._call_resident(invocation)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while not self._idle:
                    await self._returned.wait()
        while self._idle and not self._idle[-1].alive():
            self._idle.pop().end()
        worker = self._idle.pop() if self._idle else Worker(spawn_worker(self._output))
        result = await _call_within(worker, invocation, None)
        self._idle.append(worker)
        self._returned.set()
        self._returned.clear()
        return result

    async def _call_resident(self, invocation: Invocation) -> Result:
        name = invocation.tool
        lock = self._locks.setdefault(name, asyncio.Lock())
        if lock.locked() and invocation.origin == "program":
            raise CtxError("EBUSY", f"{name} is in a call, and cannot be called from within it")
        async with lock:
            entry = self._resident.get(name)
            if not entry or entry.version != invocation.version or not entry.worker.alive():
                if entry:
                    self._resident.pop(name).worker.end()
                entry = _ResidentWorker(Worker(spawn_worker(self._output)), invocation.version)
                self._resident[name] = entry
            try:
                result = await _call_within(entry.worker, invocation, invocation.timeout)
                if result.error == "ENOEXEC":
                    entry.worker.end()  # Its import failed or it tried to exit, so it is unsound.
                return result
            finally:
                if self._resident.get(name) is not entry:
                    entry.worker.end()

    def evict(self, tool: str) -> None:
        """End a tool's resident worker. One that is in a call ends after that call."""
        entry = self._resident.pop(tool, None)
        if entry and not self._locks[tool].locked():
            entry.worker.end()

    def workers(self) -> list[WorkerStatus]:
        """Return the resident workers that are alive, with their memory."""
        for tool in [tool for tool, entry in self._resident.items() if not entry.worker.alive()]:
            self.evict(tool)
        return [
            WorkerStatus(tool, procfs.resident_bytes(entry.worker.pid))
            for tool, entry in self._resident.items()
        ]
