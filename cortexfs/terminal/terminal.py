"""What ctxterm does: it runs calls in its workers and its shell, and shows them.

It has two PTYs behind one screen: tsh's, and the persistent shell's. Keys go to the shell while it
runs a command, and otherwise to tsh.
"""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial

import msgspec

from cortexfs.abi.errors import explain
from cortexfs.abi.runtime_status import WorkerStatus
from cortexfs.host.python_commands import python_command
from cortexfs.terminal.persistent_shell import Shell
from cortexfs.terminal.pty import INTERRUPT, OutputReader, Pty, wait_for_exit
from cortexfs.tools import protocol
from cortexfs.tools.output import BoundedOutput
from cortexfs.tools.protocol import Finished, Invocation, Invoke, Printed, Result
from cortexfs.tools.workers.pool import WorkerDied, WorkerPool
from cortexfs.tools.workers.runtime_link import Outbox, supply_sockets
from cortexfs.tools.workers.spawn import WorkerProcess, own_python

_POLL_SECONDS = 1
_RESPAWN_SECONDS = 0.3


class _ActiveCall:
    def __init__(self, task: asyncio.Task[Result]) -> None:
        self.task = task
        self.printed = BoundedOutput(spill=False)
        self.interrupted = False

    def cancel(self) -> None:
        if not self.task.cancelling():  # A second one would cut its clean-up short.
            self.task.cancel()


class Terminal:
    """The state of ctxterm: the workers, the shell and tsh. It lives as long as the sandbox."""

    def __init__(
        self, outbox: Outbox, tasks: asyncio.TaskGroup, pipe: tuple[int, int], first: WorkerProcess
    ) -> None:
        """The workers print to `pipe`, and `first` is one that has been started."""
        self._put = outbox.put
        self._tasks = tasks
        reading, writing = pipe
        self._worker_output = OutputReader(reading, self._worker_printed)
        self._pool = WorkerPool(writing, first)
        self._prompt = Pty(lambda text: self._put(Printed(text, "tsh")))
        self._shell = Shell(lambda text: self._put(Printed(text)), self._type_at_prompt)
        self._calls: dict[int, _ActiveCall] = {}
        self._workers: list[WorkerStatus] = []
        self._open = False
        tasks.create_task(self._poll_workers())

    def _worker_printed(self, text: str) -> None:
        self._put(Printed(text, "worker"))
        for call in self._calls.values():
            call.printed.add(text.encode())

    def _report_workers(self) -> None:
        if (workers := self._pool.workers()) != self._workers:
            self._workers = workers
            self._put(protocol.WorkerList(workers))

    async def _poll_workers(self) -> None:
        """Report the workers regularly, since one can grow or die between calls."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._report_workers()

    def handle(self, frame: protocol.ToCtxterm) -> None:
        match frame:
            case Invoke():
                task = asyncio.create_task(self._perform(frame.invocation))
                task.add_done_callback(partial(self._finish, frame.id))
                self._calls[frame.id] = _ActiveCall(task)
            case protocol.Abort() if frame.id in self._calls:
                self._calls[frame.id].cancel()
            case protocol.Flush():
                self._prompt.drain()
                self._report_workers()
                self._put(Finished(frame.id, Result("")))
            case protocol.Evict():
                self._pool.evict(frame.tool)
            case protocol.OpenTerminal():
                self._prompt.resize(frame.rows, frame.columns)
                self._shell.pty.resize(frame.rows, frame.columns)
                # A full-screen program redraws itself for the viewer who has just attached.
                self._shell.pty.signal(signal.SIGWINCH)
                if not self._open:
                    self._open = True
                    self._tasks.create_task(self._keep_tsh(frame.cwd))
            case protocol.Keystrokes():
                self._type(frame.text)

    def _type(self, text: str) -> None:
        if self._shell.busy:
            self._shell.pty.type(text)
        elif INTERRUPT in text and self._calls:
            for call in self._calls.values():
                call.interrupted = True
                call.cancel()
        else:
            self._type_at_prompt(text)

    def _type_at_prompt(self, text: str) -> None:
        if self._open:
            self._prompt.type(text)

    async def _keep_tsh(self, cwd: str) -> None:
        command = python_command(own_python(), sys.path, "tsh.main")
        while True:
            with suppress(BlockingIOError):  # The sandbox is at its limit of processes.
                await wait_for_exit(self._prompt.spawn(command, cwd, {protocol.AT_TERMINAL: "1"}))
            await asyncio.sleep(_RESPAWN_SECONDS)

    async def _perform(self, invocation: Invocation) -> Result:
        if (invocation.kind, invocation.tool) == ("core", "bash"):
            return await self._shell.run(invocation)
        return await self._pool.call(invocation)

    def _finish(self, number: int, task: asyncio.Task[Result]) -> None:
        self._worker_output.drain()
        call, result = self._calls.pop(number), None
        ending, code = "cancelled", "ECANCELED"
        try:
            result = None if task.cancelled() else task.result()
        except WorkerDied as error:
            ending, code = str(error), "EIO"
        except Exception as error:
            result = Result.of(explain(error))
        if call.interrupted:
            ending, code = "interrupted by a person at the terminal", "EINTR"
        self._report_workers()
        self._put(Finished(number, result or Result.ended(call.printed.finish(), ending, code)))


async def _serve(connection: socket.socket, pipe: tuple[int, int], first: WorkerProcess) -> None:
    """Exchange frames until the runtime leaves."""
    limit = protocol.CHANNEL_FRAME_BYTES
    reader, writer = await asyncio.open_unix_connection(sock=connection, limit=limit)
    filled = asyncio.Event()
    outbox = Outbox(filled.set)

    async def send_frames() -> None:
        while True:
            filled.clear()
            data, pause = outbox.take()
            writer.write(data)
            await writer.drain()
            if pause:
                await asyncio.sleep(pause)
            await filled.wait()

    decode = msgspec.json.Decoder(protocol.ToCtxterm).decode
    async with asyncio.TaskGroup() as tasks:
        terminal = Terminal(outbox, tasks, pipe, first)
        tasks.create_task(send_frames())
        with suppress(ConnectionError):
            while line := await reader.readline():
                terminal.handle(decode(line))
        os._exit(0)  # The sandbox ends with this process, so there is nothing to tidy.


def run(
    connection: socket.socket, requests: socket.socket, pipe: tuple[int, int], first: WorkerProcess
) -> None:
    supply_sockets(requests)
    asyncio.run(_serve(connection, pipe, first))
