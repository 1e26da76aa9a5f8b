"""ctxterm: the first process of a sandbox. The runtime drives it over its standard input.

It has two PTYs behind one screen: tsh's, and the lasting shell's. Keys go to the shell while it
runs a command, and otherwise to tsh.
"""

import os
import signal
import socket
import stat
import sys

import msgspec
import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.host import linux
from cortexfs.terminal.pty import INTERRUPT, OutputReader, Pty, exit_of
from cortexfs.terminal.shell import Shell
from cortexfs.tools import protocol
from cortexfs.tools.output import BoundedOutput
from cortexfs.tools.protocol import Finished, Invoke, Printed, Result, WorkerInfo
from cortexfs.tools.workers.pool import WorkerDied, WorkerPool, own_python, python_command
from cortexfs.tools.workers.runtime_link import RuntimeLink, serve

USAGE = """\
usage: ctxterm

The first process of an agent's sandbox. The agent runtime starts it; people do not.
To use an agent's terminal: ctx agent start|watch|attach|stop AGENT"""

_CENSUS_SECONDS = 1
_RESPAWN_SECONDS = 0.3


class _ActiveCall:
    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.printed = BoundedOutput(spill=False)
        self.interrupted = False


class Terminal:
    def __init__(self, outbox: RuntimeLink, nursery: trio.Nursery) -> None:
        self._put = outbox.put
        self._nursery = nursery
        reading, writing = os.pipe()
        self._workers = OutputReader(reading, self._worker_printed)
        self._pool = WorkerPool(writing)
        self._prompt = Pty(lambda text: self._put(Printed(text, "tsh")))
        self._shell = Shell(lambda text: self._put(Printed(text)), self._type_at_prompt)
        self._calls: dict[int, _ActiveCall] = {}
        self._residents: list[WorkerInfo] = []
        self._open = False
        for task in (self._workers.run, self._prompt.run, self._shell.pty.run, self._keep_count):
            nursery.start_soon(task)

    def _worker_printed(self, text: str) -> None:
        self._put(Printed(text, "worker"))
        for call in self._calls.values():
            call.printed.add(text.encode())

    def _count(self) -> None:
        if (residents := self._pool.residents()) != self._residents:
            self._residents = residents
            self._put(protocol.WorkerList(residents))

    async def _keep_count(self) -> None:
        """A worker can grow, or die, between calls."""
        while True:
            await trio.sleep(_CENSUS_SECONDS)
            self._count()

    def take(self, frame: protocol.ToCtxterm) -> None:
        match frame:
            case Invoke():
                self._calls[frame.id] = _ActiveCall()
                self._nursery.start_soon(self._run, frame)
            case protocol.Abort() if frame.id in self._calls:
                self._calls[frame.id].scope.cancel()
            case protocol.Flush():
                self._prompt.drain()
                self._count()
                self._put(Finished(frame.id, Result("")))
            case protocol.Tune():
                self._pool.tune(frame)
            case protocol.Evict():
                self._pool.evict(frame.tool)
            case protocol.OpenTerminal():
                self._prompt.resize(frame.rows, frame.columns)
                self._shell.pty.resize(frame.rows, frame.columns)
                # A full-screen program draws itself anew for whoever has just come.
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
            await exit_of(self._prompt.spawn(command, cwd, {protocol.AT_TERMINAL: "1"}))
            await trio.sleep(_RESPAWN_SECONDS)

    async def _perform(self, run: Invoke) -> Result:
        invocation = run.invocation
        result = await self._pool.call(invocation, run.origin)
        if (invocation.kind, invocation.tool) == ("core", "bash") and not result.error:
            checked = msgspec.json.decode(result.content)
            timeout = float(checked["timeout"])
            return await self._shell.run(checked["cmd"], timeout, invocation.cwd, run.origin)
        return result

    async def _run(self, run: Invoke) -> None:
        call, result = self._calls[run.id], None
        ending, code = "cancelled", "ECANCELED"
        try:
            with call.scope:
                result = await self._perform(run)
        except WorkerDied as broken:
            ending, code = str(broken), "EIO"
        except (CtxError, OSError) as error:
            result = Result.of(explain(error))
        self._workers.drain()
        del self._calls[run.id]
        if call.interrupted:
            ending, code = "interrupted by a person at the terminal", "EINTR"
        self._count()
        self._put(Finished(run.id, result or Result.ended(call.printed.finish(), ending, code)))


def main() -> None:
    if sys.argv[1:] or not stat.S_ISSOCK(os.fstat(0).st_mode):
        asked = sys.argv[1:] in (["--help"], ["-h"])
        print(USAGE, file=sys.stdout if asked else sys.stderr)
        sys.exit(0 if asked else 2)
    linux.keep_memory_private()
    link = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    trio.run(serve, link, lambda outbox, nursery: Terminal(outbox, nursery).take)
