"""The persistent shell behind the `bash` tool.

It is an interactive bash, for job control and to outlive Ctrl-C. But it reads its commands from a
socket and reports there, so nothing that is typed or printed can be mistaken for either. Its three
streams lead to the PTY only while a command runs, and its prompts are discarded.

- The model receives the output without control sequences, cut to 64 KiB like any result.
- A timeout or a cancellation sends SIGINT, then kills every process that the command started, and
  skips the rest of the command line. Background jobs from earlier calls keep running.
- If the shell itself ends, through `exit`, `exec` or a failure under `set -e`, the result says so.
  The next call starts a new shell in the same directory. `set -e` lasts for one call.
- The shell runs one command at a time. While the user's command runs, the agent's command waits, up
  to its timeout.
- `PAGER` is `cat`, and no start-up file is read.
"""

import asyncio
import itertools
import os
import re
import shutil
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host import linux, procfs
from cortexfs.terminal.pty import Pty, wait_for_exit, wait_readable
from cortexfs.terminal.sequences import SequenceStripper
from cortexfs.tools import child_process
from cortexfs.tools.output import BoundedOutput
from cortexfs.tools.protocol import Invocation, Result

_VARIABLES = {"HISTFILE": "/dev/null", "PS1": "", "PS2": ""}
# A trap runs between two commands, so SIGUSR2 drops the rest of a line whose command was killed.
# When memory runs out, the kernel must kill a command, and not ctxterm.
_SETUP = b"""\
exec >/dev/null 2>&1; set +H +o history; unset HISTFILE
echo 1000 >/proc/self/oom_score_adj
__ctx_status() { return "$1"; }; trap 'builtin kill -INT $$' USR2
"""
_GRACE_SECONDS = 0.1
_RECOVERY_SECONDS = 0.35
_OVERWRITTEN = re.compile(r"^.*\r(?=[^\r\n])|\r", re.MULTILINE)
_ENDED = "the shell has ended, and the next call starts a new one without its variables"


def _quote(text: str) -> bytes:
    """Quote any text as one line of bash."""
    escaped = re.sub(rb"[^ -~]|['\\]", lambda match: b"\\x%02x" % match[0][0], text.encode())
    return b"$'" + escaped + b"'"


class _Bash:
    """One bash process, and the socket that drives it."""

    def __init__(self, pty: Pty, cwd: str) -> None:
        program = shutil.which("bash", path="/usr/bin:/bin:/usr/local/bin")
        if not program:
            raise CtxError("ENXIO", "the sandbox's root has no bash", "use shell.exec")
        ours, theirs = socket.socketpair()
        with theirs:
            command = [program, "--norc", "--noprofile", "--noediting", "-i"]
            self.process = pty.spawn(command, cwd, _VARIABLES, theirs.fileno())
        ours.sendall(_SETUP)
        self.cwd = cwd
        self._pty = pty
        ours.setblocking(False)
        self._socket = ours
        self._exited = open(linux.pidfd_open(self.process.pid), "rb", buffering=0)  # noqa: SIM115
        self._numbers = itertools.count()
        self._status = 0
        self._received = b""

    def alive(self) -> bool:
        return self.process.poll() is None

    async def _run_line(self, line: bytes) -> int:
        """Return the line's status, or the shell's own if it exits."""
        # The report has a line of its own, as Ctrl-C drops the rest of the line that it hits.
        number = next(self._numbers)
        line += (
            b"\n\\builtin printf '%d %%s %%s\\0' $? \"${PWD-}\" >&0; \\builtin set +e\n" % number
        )
        report = re.compile(rb"(?:^|\0)%d (\d+) ([^\0]*)\0" % number)
        with suppress(OSError):
            await asyncio.get_running_loop().sock_sendall(self._socket, line)
        while not (found := report.search(self._received)):
            await wait_readable(self._socket.fileno(), self._exited.fileno())
            data = b""
            with suppress(OSError):
                data = self._socket.recv(4096)
            if not data:
                return await wait_for_exit(self.process)
            self._received += data
        self._status, self._received = int(found[1]), b""
        self.cwd = found[2].decode(errors="replace") or self.cwd
        return self._status

    async def run(self, cmd: str) -> int:
        """Run a command. If this is cancelled, all that it started has ended when this returns."""
        earlier = procfs.descendants(self.process.pid)
        line = b"__ctx_status %d; \\builtin eval -- %s" % (self._status, _quote(cmd))
        try:
            return await self._run_line(line + b" <>/dev/tty >&0 2>&0")
        except asyncio.CancelledError:
            try:
                async with asyncio.timeout(_GRACE_SECONDS + _RECOVERY_SECONDS):
                    await self._interrupt(earlier)
            except (TimeoutError, asyncio.CancelledError):
                self.end()
            raise

    async def _interrupt(self, earlier: list[int]) -> None:
        self.process.send_signal(signal.SIGUSR2)
        self._pty.signal(signal.SIGINT)
        # Allow a moment to remove a lock file. Then stop the shell, so it starts nothing more.
        await asyncio.sleep(_GRACE_SECONDS)
        self.process.send_signal(signal.SIGSTOP)
        if self.alive():
            procfs.kill_descendants(self.process.pid, spare=earlier)
        self.process.send_signal(signal.SIGCONT)
        await self._run_line(b"__ctx_status 130")

    def end(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        if self.alive():
            procfs.kill_descendants(self.process.pid)
        self.process.kill()
        self.process.wait()
        self._socket.close()
        self._exited.close()


class _BashInput(msgspec.Struct, forbid_unknown_fields=True):
    """The input of the `bash` tool. It must match the signature in `tools.core.shell`."""

    cmd: str | int | float
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None


def _check_input(given: dict[str, Any]) -> tuple[str, float]:
    try:
        checked = msgspec.convert(given, _BashInput, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"bad input for bash: {error}", "it takes: cmd, timeout") from None
    child_process.check_command(cmd := str(checked.cmd))
    return cmd, checked.timeout or 120


class Shell:
    """The persistent shell of a sandbox. It starts bash at the first call, and again if it ends."""

    def __init__(self, show: Callable[[str], None], unread: Callable[[str], None]) -> None:
        """`unread` gets the keys that were typed during a command and that it did not read."""
        self.pty = Pty(self._printed)
        self._show = show
        self._unread = unread
        self._bash: _Bash | None = None
        self._lock = asyncio.Lock()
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
            self._carried = "\r" if text.endswith("\r") else ""
            self._output.add(text.removesuffix("\r").replace("\r\n", "\n").encode())

    async def run(self, invocation: Invocation) -> Result:
        """Run one call of `bash`, after any that is in progress."""
        cmd, timeout = _check_input(invocation.input)
        if invocation.origin == "program" and self._lock.locked():
            raise CtxError("EBUSY", "the persistent shell is running a command", "use shell.exec")
        try:
            async with asyncio.timeout(timeout):
                await self._lock.acquire()
        except TimeoutError:
            cause = (
                f"the persistent shell ran someone else's command for all of {timeout:g} seconds"
            )
            raise CtxError("EBUSY", cause, "try again, or use shell.exec") from None
        try:
            return await self._run(cmd, timeout, invocation.cwd)
        finally:
            self._lock.release()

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
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    status = await bash.run(cmd)
        finally:
            self.pty.drain()
            self._output = None
            self._unread(self.pty.reset())
            text = output.finish()
        result = child_process.result(_OVERWRITTEN.sub("", text), status, timeout)
        if not bash.alive():
            result = Result.ended(result.content, _ENDED, result.error)
        result.cwd = bash.cwd
        return result
