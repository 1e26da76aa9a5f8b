"""Starting our own Python programs in a sandbox."""

import os
import socket
import sys

from cortexfs.host import own_process
from cortexfs.host.python_commands import python_command

# A worker's pid, and the socket that drives it.
WorkerProcess = tuple[int, socket.socket]


def own_python() -> list[str]:
    """Return the command that started this interpreter, which may go through a loader."""
    with open("/proc/self/cmdline") as file:
        return file.read().partition("\0-IS\0")[0].split("\0")


def spawn_worker(output: int) -> WorkerProcess:
    """Start a worker that prints to `output`."""
    ours, theirs = socket.socketpair()
    command = python_command(own_python(), sys.path, "cortexfs.tools.workers.main")
    with theirs:
        streams = enumerate((theirs.fileno(), output, output))
        actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in streams]
        pid = os.posix_spawn(command[0], command, os.environ, file_actions=actions, setsid=True)
    return pid, ours


def fork_worker(output: int) -> WorkerProcess:
    """Make a worker of a copy of this process, which spares it the imports that are done already.

    The copy keeps our memory, so call this before there is a thread or a call.
    """
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    try:
        os.setsid()
        for number, fd in enumerate((theirs.fileno(), output, output)):
            os.dup2(fd, number)
        # The connections to the runtime must be gone before others may look into this process.
        for fd in map(int, os.listdir("/proc/self/fd")):
            os.closerange(max(fd, 3), fd + 1)
        own_process.keep_memory_private(False)
        from cortexfs.tools.workers.main import main

        main()
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)
