"""The workers of a sandbox, as ctxterm drives them."""

import math
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import msgspec
import trio

from cortexfs.abi.controls import TSH_CONFIG
from cortexfs.abi.errors import CtxError
from cortexfs.host import linux
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.tools.protocol import (
    CHANNEL_FRAME_BYTES,
    Invocation,
    Origin,
    Result,
    Tune,
    WorkerInfo,
)
from cortexfs.tools.workers.tinylfu import TinyLFU


def python_command(python: list[str], path: list[str], module: str) -> list[str]:
    """Run `module.main()`. Isolated, so that no file or variable of the agent's can join in."""
    code = f"import sys; sys.path += [p for p in {path!a} if p not in sys.path]"
    return [*python, "-IS", "-c", f"{code}; from {module} import main; main()"]


def own_python() -> list[str]:
    """The command that started this interpreter, which may go through a loader."""
    with open("/proc/self/cmdline") as file:
        return file.read().partition("\0-IS\0")[0].split("\0")


class WorkerDied(Exception):
    """A worker ended during a call. The message says how."""


class Worker(Protocol):
    """A process that serves calls, one at a time."""

    @property
    def pid(self) -> int: ...

    def alive(self) -> bool: ...

    async def call(self, invocation: Invocation) -> Result:
        """Raises Broken. After that or a cancel, the pool ends the worker."""

    def end(self) -> None:
        """End it and all that it started. This may be called twice."""


class PythonWorker:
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
        if not self._ended:
            self._ended = True
            linux.kill_descendants(self.pid)
            # The children of one that crashed are no longer below it, but they are in its group.
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
            self._socket.close()


class StandIn:
    """Holds the seat of an MCP server. The runtime runs that elsewhere, while this one lives."""

    pid = 0

    def __init__(self) -> None:
        self._ended = False

    def alive(self) -> bool:
        return not self._ended

    async def call(self, invocation: Invocation) -> Result:
        return Result("")

    def end(self) -> None:
        self._ended = True


def _server_seat(tool: str) -> str:
    """All the tools of a server share one seat. No tool can have its name."""
    return f"{tool.partition('.')[0]}.*"


# The kinds of tool that stay resident, and how to start a worker that prints to a descriptor.
RESIDENT_KINDS: dict[str, Callable[[Invocation, int], Worker]] = {
    "python": lambda invocation, output: PythonWorker(output),
    "mcp": lambda invocation, output: StandIn(),
}


async def _attempt(worker: Worker, invocation: Invocation, seconds: float | None) -> Result:
    try:
        with trio.move_on_after(seconds or math.inf):
            return await worker.call(invocation)
        raise WorkerDied(f"{invocation.tool} timed out after {seconds:g} seconds")
    except BaseException:
        worker.end()
        raise


class _CacheEntry:
    def __init__(self, worker: Worker, version: str) -> None:
        self.worker = worker
        self.version = version
        self.tool = ""
        self.turn = trio.StrictFIFOLock()


class WorkerPool:
    """One worker serves the core tools and executables. Each other tool has its own, in a cache."""

    def __init__(self, output: int) -> None:
        self._output = output
        # A call made from within a call gets another worker. Ending it would end its daemons.
        self._idle: list[Worker] = [PythonWorker(output)]
        self._seats: dict[str, _CacheEntry] = {}
        self._pinned: set[str] = set()
        self._cache = TinyLFU(TSH_CONFIG["cache_capacity"], TSH_CONFIG["window_percent"])

    async def call(self, invocation: Invocation, origin: Origin) -> Result:
        """Raises Broken if the worker crashed or ran out of time."""
        if invocation.kind in RESIDENT_KINDS:
            return await self._call_resident(invocation, origin)
        while self._idle and not self._idle[-1].alive():
            self._idle.pop().end()
        worker = self._idle.pop() if self._idle else PythonWorker(self._output)
        result = await _attempt(worker, invocation, None)
        self._idle.append(worker)
        return result

    async def _call_resident(self, invocation: Invocation, origin: Origin) -> Result:
        name = _server_seat(invocation.tool) if invocation.kind == "mcp" else invocation.tool
        while (seat := self._seats.get(name)) and seat.turn.locked():
            if origin == "program":
                raise CtxError("EBUSY", f"{name} is in a call, and cannot be called from within it")
            async with seat.turn:
                pass
        if seat and (seat.version != invocation.version or not seat.worker.alive()):
            self._drop(name)
        for other in () if name in self._pinned else self._cache.access(name):
            self._drop(other)
        if name not in self._seats:
            worker = RESIDENT_KINDS[invocation.kind](invocation, self._output)
            self._seats[name] = _CacheEntry(worker, invocation.version)
        seat = self._seats[name]
        seat.tool = invocation.tool
        seat.turn.acquire_nowait()
        try:
            result = await _attempt(seat.worker, invocation, invocation.timeout)
            if result.error == "ENOEXEC":
                seat.worker.end()  # Its import failed or it tried to exit: its state is unsound.
            return result
        finally:
            seat.turn.release()
            if self._seats.get(name) is not seat:
                seat.worker.end()

    def _drop(self, name: str) -> None:
        """A worker that is in a call ends after it."""
        seat = self._seats.pop(name, None)
        if seat and not seat.turn.locked():
            seat.worker.end()

    def evict(self, tool: str) -> None:
        name = tool if tool in self._seats else _server_seat(tool)
        self._cache.discard(name)
        self._drop(name)

    def tune(self, tune: Tune) -> None:
        pinned = {*tune.pinned, *(_server_seat(tool) for tool in tune.pinned if "." in tool)}
        unpinned, self._pinned = self._pinned - pinned, pinned
        for name in self._pinned:
            self._cache.discard(name)
        leaving = self._cache.resize(tune.capacity, tune.window_percent)
        for name in unpinned.intersection(self._seats):
            leaving += self._cache.access(name)
        for name in leaving:
            self._drop(name)

    def residents(self) -> list[WorkerInfo]:
        for name in [name for name, seat in self._seats.items() if not seat.worker.alive()]:
            self.evict(name)
        return [
            WorkerInfo(seat.tool, linux.resident_bytes(seat.worker.pid), apart=name != seat.tool)
            for name, seat in self._seats.items()
        ]
