"""ctxterm: the first process of a sandbox. The runtime drives it over its standard input.

It has two PTYs behind one screen: tsh's, and the persistent shell's. Keys go to the shell while it
runs a command, and otherwise to tsh.
"""

import os
import signal
import socket
import stat
import sys
import threading
from contextlib import suppress

import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.runtime_status import WorkerStatus
from cortexfs.host import linux
from cortexfs.terminal.pty import INTERRUPT, OutputReader, Pty, wait_for_exit
from cortexfs.terminal.shell import Shell
from cortexfs.tools import protocol
from cortexfs.tools.output import BoundedOutput
from cortexfs.tools.protocol import Finished, Invocation, Invoke, Printed, Result
from cortexfs.tools.workers.pool import WorkerDied, WorkerPool, own_python, python_command
from cortexfs.tools.workers.runtime_link import RuntimeLink, serve

USAGE = """\
usage: ctxterm

The first process of an agent's sandbox. The agent runtime starts it; you do not run it yourself.
To use an agent's terminal: ctx agent start|watch|attach|stop AGENT"""

_POLL_SECONDS = 1
_RESPAWN_SECONDS = 0.3


class _ActiveCall:
    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.printed = BoundedOutput(spill=False)
        self.interrupted = False


class Terminal:
    """The state of ctxterm: the workers, the shell and tsh. It lives as long as the sandbox."""

    def __init__(self, link: RuntimeLink, nursery: trio.Nursery) -> None:
        self._put = link.put
        self._nursery = nursery
        reading, writing = os.pipe()
        self._worker_output = OutputReader(reading, self._worker_printed)
        self._pool = WorkerPool(writing)
        self._prompt = Pty(lambda text: self._put(Printed(text, "tsh")))
        self._shell = Shell(lambda text: self._put(Printed(text)), self._type_at_prompt)
        self._calls: dict[int, _ActiveCall] = {}
        self._workers: list[WorkerStatus] = []
        self._open = False
        for task in (
            self._worker_output.run,
            self._prompt.run,
            self._shell.pty.run,
            self._poll_workers,
        ):
            nursery.start_soon(task)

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
            await trio.sleep(_POLL_SECONDS)
            self._report_workers()

    def handle(self, frame: protocol.ToCtxterm) -> None:
        match frame:
            case Invoke():
                self._calls[frame.id] = _ActiveCall()
                self._nursery.start_soon(self._run, frame)
            case protocol.Abort() if frame.id in self._calls:
                self._calls[frame.id].scope.cancel()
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
                    self._nursery.start_soon(self._keep_tsh, frame.cwd)
            case protocol.Keystrokes():
                self._type(frame.text)

    def _type(self, text: str) -> None:
        if self._shell.busy:
            self._shell.pty.type(text)
        elif INTERRUPT in text and self._calls:
            for call in self._calls.values():
                call.interrupted = True
                call.scope.cancel()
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
            await trio.sleep(_RESPAWN_SECONDS)

    async def _perform(self, invocation: Invocation) -> Result:
        if (invocation.kind, invocation.tool) == ("core", "bash"):
            return await self._shell.run(invocation)
        return await self._pool.call(invocation)

    async def _run(self, run: Invoke) -> None:
        call, result = self._calls[run.id], None
        ending, code = "cancelled", "ECANCELED"
        try:
            with call.scope:
                result = await self._perform(run.invocation)
        except WorkerDied as error:
            ending, code = str(error), "EIO"
        except (CtxError, OSError) as error:
            result = Result.of(explain(error))
        self._worker_output.drain()
        del self._calls[run.id]
        if call.interrupted:
            ending, code = "interrupted by a person at the terminal", "EINTR"
        self._report_workers()
        self._put(Finished(run.id, result or Result.ended(call.printed.finish(), ending, code)))


def _supply_sockets(requests: socket.socket) -> None:
    """Answer each request of `sandbox.inner_sockets` with a new TCP socket of that family."""
    with suppress(OSError):
        while family := requests.recv(1):
            try:
                with socket.socket(family[0]) as made:
                    socket.send_fds(requests, [family], [made.fileno()])
            except OSError:  # This kernel may lack IPv6.
                requests.send(family)


def main() -> None:
    if sys.argv[1:] or not stat.S_ISSOCK(os.fstat(0).st_mode):
        asked = sys.argv[1:] in (["--help"], ["-h"])
        print(USAGE, file=sys.stdout if asked else sys.stderr)
        sys.exit(0 if asked else 2)
    linux.keep_memory_private()
    connection = socket.socket(fileno=os.dup(0))
    requests = socket.socket(fileno=os.dup(1))
    threading.Thread(target=_supply_sockets, args=(requests,), daemon=True).start()
    for fd in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    trio.run(serve, connection, lambda link, nursery: Terminal(link, nursery).handle)
