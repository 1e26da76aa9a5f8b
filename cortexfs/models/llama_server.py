"""Run llama-server for a local GGUF model, from the model's first call until it is idle.

The server listens on a Unix socket in a private folder under `CTX_RUNTIME`, which also holds its
log.
"""

import os
import shutil
import signal
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.events import Notice
from cortexfs.abi.names import fnv1a
from cortexfs.abi.text import one_line
from cortexfs.client.model_catalog import ModelObject
from cortexfs.host import linux, own_process
from cortexfs.host.files import remove_if_exists
from cortexfs.models import gguf
from cortexfs.models.protocol import Emit, ListedModel
from cortexfs.service import bare_socket
from cortexfs.service.activation import IdleTimer
from cortexfs.service.instance import Instance

PROGRAM = "llama-server"
_IDLE_SECONDS = 300
_START_SECONDS = 600
_STOP_SECONDS = 3
_POLL_SECONDS = 1
# The context's memory is allocated at start, and many models allow more than machines have.
_LARGEST_DEFAULT_WINDOW = 16384
_SOCKET = "llama.sock"


def list_entry(path: str) -> ListedModel:
    """Return the list entry for a GGUF file, with its window limited to the default maximum."""
    window = min(gguf.context_length(path) or _LARGEST_DEFAULT_WINDOW, _LARGEST_DEFAULT_WINDOW)
    return ListedModel(os.path.basename(path).removesuffix(".gguf"), window)


def _command(model: ModelObject) -> list[str]:
    provider = model.provider
    # These files name a program to run, so trust them only if this user or root owns them.
    files = provider.file(ProviderFile.gguf), provider.file(ProviderFile.server)
    for path in (provider.folder, *files):
        with suppress(FileNotFoundError, PermissionError):
            if os.stat(path).st_uid not in (0, os.getuid()):
                raise CtxError(
                    "EACCES",
                    f"{provider.name} is another user's local model, and runs only as that user",
                    "add your own: ctx provider add NAME --private --gguf FILE",
                )
    server = provider.read(ProviderFile.server) or (PROGRAM,)
    window = model.read(ModelFile.window) or _LARGEST_DEFAULT_WINDOW
    ours = ["--model", provider.read(ProviderFile.gguf), "--ctx-size", str(window), "--jinja"]
    # Our address comes last, so that no argument can expose the server to other users. It is
    # relative, because socket paths are limited in length.
    return [*server, *ours, "--offline", "--no-webui", "--host", _SOCKET]


class _LlamaServer:
    """One llama-server process, from its start until it is idle, changed or dead."""

    def __init__(self, model: ModelObject, command: list[str], folder: str) -> None:
        self.model, self.command, self.folder = model, command, folder
        self.socket = ""
        self.users = 0
        self.last_used = trio.current_time()
        self.stopping = False
        self.failure: CtxError | None = None
        self.start_finished, self.exited = trio.Event(), trio.Event()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        provider = self.model.provider
        if not shutil.which(self.command[0]):
            raise CtxError(
                "ENXIO",
                f"{provider.name} needs {self.command[0]}, which is not installed",
                "install llama.cpp, and write its path to"
                f" {provider.quoted_path(ProviderFile.server)}",
            )
        gguf.context_length(provider.read(ProviderFile.gguf))
        remove_if_exists(f"{self.folder}/{_SOCKET}")
        with open(f"{self.folder}/log", "wb") as log:
            # trio's version forks in a thread, and the kernel would kill the child when that ends.
            return subprocess.Popen(
                self.command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=own_process.die_with_parent,
                process_group=0,
            )

    async def _is_ready(self) -> bool:
        """Check the server's health. It listens at once, but answers 503 until it has loaded."""
        with suppress(OSError, trio.BrokenResourceError):
            async with await trio.open_unix_socket(self.socket) as stream:
                await stream.send_all(b"GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n")
                return (await stream.receive_some(64)).split()[1:2] == [b"200"]
        return False

    def _start_error(self, how: str) -> CtxError:
        with open(f"{self.folder}/log", "rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - 4096))
            tail = log.read().decode(errors="replace")
        lines = tail.strip().splitlines() or ["it printed nothing"]
        last = next((line for line in lines if "error" in line.lower()), lines[-1])
        cause = f"{PROGRAM} for {self.model.ref} {how}: {one_line(last)}"
        return CtxError("ECONNREFUSED", cause, f"see {self.folder}/log")

    async def _wait_until_ready(self, process: "subprocess.Popen[bytes]") -> None:
        with trio.move_on_after(_START_SECONDS):
            while not await self._is_ready():
                if process.poll() is not None:
                    raise self._start_error(f"ended with status {process.returncode}")
                await trio.sleep(0.05)
            return
        raise self._start_error(f"was not ready within {_START_SECONDS} seconds")

    def _time_left(self) -> float:
        """Return the seconds until the next check, or at most 0 if the server should stop.

        It stops when it has been idle for long enough, or its model was removed or changed.
        """
        if self.users:
            return _POLL_SECONDS
        if not self.model.exists() or _command(self.model) != self.command:
            return 0
        idle: float = self.model.provider.read(ProviderFile.options).get("idle", _IDLE_SECONDS)
        return min(self.last_used + idle - trio.current_time(), _POLL_SECONDS)

    async def _serve(self) -> None:
        process = self._spawn()
        ended = linux.pidfd_open(process.pid)
        try:
            await self._wait_until_ready(process)
            self.start_finished.set()
            while process.poll() is None and (left := self._time_left()) > 0:
                with trio.move_on_after(left):
                    await trio.lowlevel.wait_readable(ended)
        finally:
            self.stopping = True
            for stop_signal in (signal.SIGTERM, signal.SIGKILL):
                if process.poll() is None:
                    os.killpg(process.pid, stop_signal)
                    with trio.move_on_after(_STOP_SECONDS, shield=True):
                        await trio.lowlevel.wait_readable(ended)
            process.poll()
            os.close(ended)

    async def run(self, idle_timer: IdleTimer) -> None:
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            with (
                idle_timer.awake(),
                bare_socket.short_address(f"{self.folder}/{_SOCKET}") as self.socket,
            ):
                await self._serve()
        except (CtxError, OSError) as error:
            self.failure = explain(error)
        finally:
            self.stopping = True
            self.start_finished.set()
            self.exited.set()


class LocalServers:
    """The llama-server processes of one gateway, at most one for each model."""

    def __init__(self, instance: Instance, nursery: trio.Nursery, idle_timer: IdleTimer) -> None:
        self._instance, self._nursery, self._idle_timer = instance, nursery, idle_timer
        self._servers: dict[str, _LlamaServer] = {}

    @asynccontextmanager
    async def serving(self, model: ModelObject, emit: Emit) -> AsyncIterator[str]:
        """Provide the socket of the model's server, which starts if needed and runs meanwhile."""
        while True:
            command, server = _command(model), self._servers.get(model.path)
            if server is None or server.exited.is_set():
                folder = f"{self._instance.status_folder()}/local-{fnv1a(model.below_root)}"
                server = self._servers[model.path] = _LlamaServer(model, command, folder)
                self._nursery.start_soon(server.run, self._idle_timer)
            if not server.stopping and server.command == command:
                break
            # Wait for the old server to exit, since two copies of a model may not fit in memory.
            with trio.move_on_after(_POLL_SECONDS):
                await server.exited.wait()
        server.users += 1
        try:
            if not server.start_finished.is_set():
                await emit([Notice(f"starting {model.ref}")])
                await server.start_finished.wait()
            if failure := server.failure:
                raise CtxError(failure.code, failure.cause, failure.remedy)
            yield server.socket
        finally:
            server.users -= 1
            server.last_used = trio.current_time()
