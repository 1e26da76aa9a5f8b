"""The lasting shell behind the `bash` tool.

It is an interactive bash, for job control and to outlive Ctrl-C. But it reads its commands from a
socket and reports there, so nothing that is typed or printed can be taken for either. Only while a
command runs do its three streams lead to the PTY; its prompts go nowhere.
"""

import itertools
import os
import re
import shutil
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.host import linux
from cortexfs.terminal.pty import Pty, exit_of
from cortexfs.terminal.sequences import SequenceStripper
from cortexfs.tools import process
from cortexfs.tools.output import BoundedOutput
from cortexfs.tools.protocol import Origin, Result

# Nobody may be there to leave a pager.
_VARIABLES = {"PAGER": "cat", "GIT_PAGER": "cat", "HISTFILE": "/dev/null"}
# A trap runs between two commands, so SIGUSR2 drops the rest of a line whose command was killed.
_SETUP = b"""\
exec >/dev/null 2>&1; set +H +o history; unset HISTFILE
__ctx_status() { return "$1"; }; trap 'builtin kill -INT $$' USR2
"""
_GRACE_SECONDS = 0.1
_RECOVERY_SECONDS = 0.35
_OVERWRITTEN = re.compile(r"^.*\r(?=[^\r\n])|\r", re.MULTILINE)
_ANEW = "the shell has ended, and the next call starts a new one without its variables"


def _quoted(text: str) -> bytes:
    """On one line, whatever it holds."""
    escaped = re.sub(rb"[^ -~]|['\\]", lambda match: b"\\x%02x" % match[0][0], text.encode())
    return b"$'" + escaped + b"'"


class _Bash:
    """One process."""

    def __init__(self, pty: Pty, cwd: str) -> None:
        program = shutil.which("bash", path="/usr/bin:/bin:/usr/local/bin")
        if not program:
            raise CtxError("ENXIO", "the sandbox's root has no bash", "use shell.exec")
        ours, theirs = socket.socketpair()
        with theirs:
            command = [program, "--norc", "--noprofile", "--noediting", "-i"]
            variables = _VARIABLES | {"PS1": "", "PS2": ""}
            self.process = pty.spawn(command, cwd, variables, theirs.fileno())
        ours.sendall(_SETUP)
        self.cwd = cwd
        self._pty = pty
        self._socket = trio.socket.from_stdlib_socket(ours)
        self._numbers = itertools.count()
        self._status = 0
        self._heard = b""

    def alive(self) -> bool:
        return self.process.poll() is None

    async def _exchange(self, line: bytes) -> None:
        # The report has a line of its own, as Ctrl-C drops the rest of the line that it hits.
        number = next(self._numbers)
        line += (
            b"\n\\builtin printf '%d %%s %%s\\0' $? \"${PWD-}\" >&0; \\builtin set +e\n" % number
        )
        with suppress(OSError, trio.ClosedResourceError):
            while line:
                line = line[await self._socket.send(line) :]
            while not (found := re.search(rb"(?:^|\0)%d (\d+) ([^\0]*)\0" % number, self._heard)):
                if not (data := await self._socket.recv(4096)):
                    break
                self._heard += data
            else:
                self._status, self._heard = int(found[1]), b""
                self.cwd = found[2].decode(errors="replace") or self.cwd
                return
        await trio.sleep_forever()

    async def _play(self, line: bytes) -> int:
        """The line's status, or the shell's own if it ends."""

        async def notice_exit() -> None:
            self._status = await exit_of(self.process)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(notice_exit)
            await self._exchange(line)
            nursery.cancel_scope.cancel()
        return self._status

    async def run(self, cmd: str) -> int:
        """If this is cancelled, all that the command started has ended when it returns."""
        earlier = linux.descendants(self.process.pid)
        line = b"__ctx_status %d; \\builtin eval -- %s" % (self._status, _quoted(cmd))
        try:
            return await self._play(line + b" <>/dev/tty >&0 2>&0")
        except BaseException:  # A nursery wraps its Cancelled in a group.
            with trio.move_on_after(_GRACE_SECONDS + _RECOVERY_SECONDS, shield=True) as recovery:
                await self._interrupt(earlier)
            if recovery.cancelled_caught:
                self.end()
            raise

    async def _interrupt(self, earlier: list[int]) -> None:
        self.process.send_signal(signal.SIGUSR2)
        self._pty.signal(signal.SIGINT)
        # A moment to drop a lock file. Then the shell is held, so that it starts nothing more.
        await trio.sleep(_GRACE_SECONDS)
        self.process.send_signal(signal.SIGSTOP)
        if self.alive():
            linux.kill_descendants(self.process.pid, spare=earlier)
        self.process.send_signal(signal.SIGCONT)
        await self._play(b"__ctx_status 130")

    def end(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        if self.alive():
            linux.kill_descendants(self.process.pid)
        self.process.kill()
        self.process.wait()
        self._socket.close()


class Shell:
    def __init__(self, show: Callable[[str], None], unread: Callable[[str], None]) -> None:
        """`unread` gets the keys that were typed during a command and that it did not read."""
        self.pty = Pty(self._printed)
        self._show = show
        self._unread = unread
        self._bash: _Bash | None = None
        self._turn = trio.StrictFIFOLock()
        self._output: BoundedOutput | None = None
        self._stripper = SequenceStripper()
        self._carried = ""

    @property
    def busy(self) -> bool:
        return self._output is not None

    def _printed(self, text: str) -> None:
        self._show(text)
        if self._output:
            text = self._carried + self._stripper.feed(text)
            self._carried = "\r" * text.endswith("\r")
            self._output.add(text.removesuffix("\r").replace("\r\n", "\n").encode())

    async def run(self, cmd: str, timeout: float, cwd: str, origin: Origin) -> Result:
        if origin == "program" and self._turn.locked():
            raise CtxError("EBUSY", "the lasting shell is running a command", "use shell.exec")
        with trio.move_on_after(timeout) as waiting:
            await self._turn.acquire()
        if waiting.cancelled_caught:
            cause = f"the lasting shell ran someone else's command for all of {timeout:g} seconds"
            raise CtxError("EBUSY", cause, "try again, or use shell.exec")
        try:
            return await self._run(cmd, timeout, cwd)
        finally:
            self._turn.release()

    async def _run(self, cmd: str, timeout: float, cwd: str) -> Result:
        if self._bash and not self._bash.alive():
            self._bash.end()
            cwd = self._bash.cwd if os.path.isdir(self._bash.cwd) else cwd
            self._bash = None
        bash = self._bash = self._bash or _Bash(self.pty, cwd)
        self.pty.drain()
        output = self._output = BoundedOutput()
        self._stripper, self._carried, status = SequenceStripper(), "", None
        try:
            with trio.move_on_after(timeout):
                status = await bash.run(cmd)
        finally:
            self.pty.drain()
            self._output = None
            self._unread(self.pty.reclaim())
            text = output.finish()
        result = process.result(_OVERWRITTEN.sub("", text), status, timeout)
        if not bash.alive():
            result = Result.ended(result.content, _ANEW, result.error)
        result.cwd = bash.cwd
        return result
