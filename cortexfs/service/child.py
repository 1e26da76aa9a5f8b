"""Starting one of our services as a child, and seeing it out."""

import fcntl
import os
import signal
import socket
import sys
from collections.abc import Sequence

import trio

from cortexfs.host import linux
from cortexfs.host.identity import Identity

_GRACE_SECONDS = 5
_FIRST_PASSED = 3


def _spawn(command: list[str], passed: Sequence[socket.socket], identity: Identity | None) -> int:
    """Fork by hand: LISTEN_PID must be the child's own pid, set between fork and exec."""
    environment = dict(os.environ)
    if identity and identity.uid != os.getuid():
        environment = {key: value for key, value in environment.items() if key[:4] != "XDG_"}
    if identity and (identity.uid != os.getuid() or "HOME" not in environment):
        environment["HOME"] = identity.home
    if pid := os.fork():
        return pid
    try:
        if identity and os.getuid() == 0:
            os.setgroups(identity.groups)
            os.setgid(identity.gid)
            os.setuid(identity.uid)
        linux.die_with_parent(signal.SIGTERM)  # A change of identity would clear this.
        # Move them out of the way first, so that none is overwritten before its turn.
        copies = [fcntl.fcntl(one, fcntl.F_DUPFD_CLOEXEC, 64) for one in passed]
        for number, copy in enumerate(copies, _FIRST_PASSED):
            os.dup2(copy, number)
        if passed:
            environment |= {"LISTEN_FDS": str(len(passed)), "LISTEN_PID": str(os.getpid())}
            environment.pop("NOTIFY_SOCKET", None)
        os.execve(command[0], command, environment)
    except OSError as error:
        os.write(2, f"uid {os.getuid()} cannot run {command[0]}: {error.strerror}\n".encode())
    finally:
        os._exit(127)


async def run_child(
    module: str,
    arguments: list[str],
    passed: Sequence[socket.socket] = (),
    identity: Identity | None = None,
) -> int:
    """Run a service to its end. If we are cancelled, it is stopped first."""
    pid = _spawn([sys.executable, "-I", "-m", module, *arguments], passed, identity)
    handle = os.pidfd_open(pid)
    try:
        await trio.lowlevel.wait_readable(handle)
    except trio.Cancelled:
        os.kill(pid, signal.SIGTERM)
        with trio.move_on_after(_GRACE_SECONDS, shield=True):
            await trio.lowlevel.wait_readable(handle)
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        os.close(handle)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return status
