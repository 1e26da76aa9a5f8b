"""Run one of our services as a child process, and stop it on cancellation."""

import fcntl
import os
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress

import trio

from cortexfs.host import linux, own_process
from cortexfs.host.identity import Identity
from cortexfs.service import cgroups
from cortexfs.service.systemd_protocols import FIRST_PASSED

_GRACE_SECONDS = 5


def _spawn(command: list[str], passed: Sequence[socket.socket], identity: Identity | None) -> int:
    """Fork and exec by hand, because LISTEN_PID must be set to the child's pid in between."""
    environment = dict(os.environ)
    if identity and identity.uid != os.getuid():
        environment = {key: value for key, value in environment.items() if key[:4] != "XDG_"}
    if identity and (identity.uid != os.getuid() or "HOME" not in environment):
        environment["HOME"] = identity.home
    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        os.setpgid(0, 0)
        # A service that missed its parent's end would keep its lock, and block its successor.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Our own handler would swallow it.
        if identity and os.getuid() == 0:
            cgroups.enter_user_folder(identity.uid)
            os.setgroups(identity.groups)
            os.setgid(identity.gid)
            os.setuid(identity.uid)
        own_process.die_with_parent(signal.SIGTERM)  # This comes after setuid, which clears it.
        if os.getppid() != parent:
            os._exit(0)
        # Copy the sockets to high numbers first, so that dup2 overwrites none of them.
        copies = [fcntl.fcntl(listener, fcntl.F_DUPFD_CLOEXEC, 64) for listener in passed]
        for number, copy in enumerate(copies, FIRST_PASSED):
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
    """Run a module as a service, and return its exit status. Cancellation stops it first.

    What it leaves in its process group is killed, much as systemd empties a unit's cgroup. A
    process that must outlive its service needs a group of its own.
    """
    pid = _spawn([sys.executable, "-I", "-m", module, *arguments], passed, identity)
    pidfd = linux.pidfd_open(pid)
    try:
        await trio.lowlevel.wait_readable(pidfd)
    except trio.Cancelled:
        os.kill(pid, signal.SIGTERM)
        with trio.move_on_after(_GRACE_SECONDS, shield=True):
            await trio.lowlevel.wait_readable(pidfd)
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        os.close(pidfd)
        with suppress(ProcessLookupError):  # Until it is reaped, no other group has this id.
            os.killpg(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return status
