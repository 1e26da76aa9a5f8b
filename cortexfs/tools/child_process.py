"""Running a tool's program with limits on time and output, without waiting for its children."""

import os
import selectors
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from cortexfs.abi.errors import CtxError
from cortexfs.host import linux, own_process, procfs
from cortexfs.tools.output import BoundedOutput
from cortexfs.tools.protocol import Result

# The kernel's limit on one argument.
_MAX_COMMAND_BYTES = 128 * 1024 - 1
_CHUNK = 1 << 16
# A pipe can hold this much at the exit. Whatever follows comes from a background child.
_DRAIN_CHUNKS = 17
_REAP_SECONDS = 0.1


def _discard(pipe: IO[bytes]) -> None:
    """Keep reading, so that a server started in the background does not die of SIGPIPE."""
    with pipe:
        os.set_blocking(pipe.fileno(), True)
        while os.read(pipe.fileno(), _CHUNK):
            pass


def _drain(pipe: IO[bytes], output: BoundedOutput) -> None:
    os.set_blocking(pipe.fileno(), False)
    try:
        for _ in range(_DRAIN_CHUNKS):
            if not (data := os.read(pipe.fileno(), _CHUNK)):
                pipe.close()
                return
            output.add(data)
    except BlockingIOError:
        pass
    with suppress(RuntimeError):  # The sandbox is at its limit of processes.
        threading.Thread(target=_discard, args=(pipe,), daemon=True).start()


def _follow(
    process: subprocess.Popen[bytes], pipes: dict[IO[bytes], BoundedOutput], until: float
) -> bool:
    """Read until the process exits, not until its pipes close. Returns False if time ran out."""
    exited = linux.pidfd_open(process.pid)
    try:
        with selectors.DefaultSelector() as selector:
            selector.register(exited, selectors.EVENT_READ)
            for pipe, output in pipes.items():
                selector.register(pipe, selectors.EVENT_READ, output)
            while (left := until - time.monotonic()) > 0:
                for key, _ in selector.select(min(left, _REAP_SECONDS)):
                    if key.fd == exited:
                        return True
                    if data := os.read(key.fd, _CHUNK):
                        key.data.add(data)
                    else:
                        selector.unregister(key.fileobj)
                linux.reap_orphans(process.pid)
            return False
    finally:
        os.close(exited)


def run(
    command: Sequence[str],
    timeout: float,
    output: BoundedOutput,
    errors: BoundedOutput | None = None,
    stdin: IO[bytes] | None = None,
) -> int | None:
    """Return the exit status. On a timeout, kill all that the program started and return None."""
    own_process.adopt_orphans()
    linux.reap_orphans()
    earlier = procfs.descendants(os.getpid())
    process = subprocess.Popen(
        command,
        stdin=stdin or subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if errors else subprocess.STDOUT,
        start_new_session=True,
    )
    both = ((process.stdout, output), (process.stderr, errors))
    pipes = {pipe: sink for pipe, sink in both if pipe and sink}
    in_time = False
    try:
        in_time = _follow(process, pipes, time.monotonic() + timeout)
    finally:
        if not in_time:
            procfs.kill_descendants(os.getpid(), spare=earlier)
        status = process.wait()
        for pipe, sink in pipes.items():
            _drain(pipe, sink)
    return (status if status >= 0 else 128 - status) if in_time else None


def check_command(cmd: str) -> None:
    """Refuse a command line that cannot be passed to a shell as one argument."""
    if len(cmd.encode()) > _MAX_COMMAND_BYTES or "\0" in cmd:
        raise CtxError("EIO", "cmd is over 128 KiB or holds a NUL; write it to a file and run that")


def echo(data: bytes) -> None:
    """Show output on the agent's terminal, to which a worker's stdout leads."""
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def result(output: str, status: int | None, timeout: float) -> Result:
    if status is None:
        return Result.ended(output, f"timed out after {timeout:g} seconds")
    return Result.ended(output, f"exit status {status}") if status else Result(output)


def ripgrep() -> list[str]:
    if not (program := shutil.which("rg") or shutil.which("rg", path=os.defpath)):
        raise CtxError("EIO", "ripgrep is not installed", "install the ripgrep package")
    return [program, "--no-config"]
