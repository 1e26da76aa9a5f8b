"""Run parts of the making of a copy on other cores.

Threads would gain nothing, since the system calls are too short.
"""

import marshal
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Any

from cortexfs.host import linux
from cortexfs.host.python_commands import host_command

_MAX_PROCESSES = 4


def core_count() -> int:
    return min(len(os.sched_getaffinity(0)), _MAX_PROCESSES)


class HelperProcesses(ExitStack):
    """Some processes, which end with this context.

    Each reads its parent's id and its job with marshal, and answers in the same way.
    """

    def __init__(self) -> None:
        super().__init__()
        self._running: list[tuple[subprocess.Popen[bytes], IO[bytes]]] = []

    def _memory_file(self, data: bytes = b"") -> IO[bytes]:
        file = self.enter_context(open(linux.memfd_create("helper"), "w+b"))  # noqa: SIM115
        file.write(data)
        file.seek(0)
        return file

    def start(self, module: str, job: Any) -> None:
        given, answer = self._memory_file(marshal.dumps((os.getpid(), job))), self._memory_file()
        command = host_command(module)
        process = subprocess.Popen(command, stdin=given, stdout=answer, env={}, cwd="/")
        self.enter_context(process)
        self.callback(process.kill)
        self._running.append((process, answer))

    def wait(self, pause: Callable[[], None]) -> list[Any] | None:
        """Return their answers, or None if one has failed. `pause` may raise."""
        for process, answer in self._running:
            while process.poll() is None:
                pause()
                time.sleep(0.002)
            answer.seek(0)
        if any(process.returncode for process, _ in self._running):
            return None
        return [marshal.loads(answer.read()) for _, answer in self._running]
