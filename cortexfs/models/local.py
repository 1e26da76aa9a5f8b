"""A local model that sleeps: llama-server runs from a model's first call until it is idle."""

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
from cortexfs.abi.text import decode, one_line
from cortexfs.client.model_catalog import ModelObject
from cortexfs.host import linux
from cortexfs.models import gguf
from cortexfs.models.protocol import Emit, ListedModel
from cortexfs.service import sockets
from cortexfs.service.activation import IdleTimer
from cortexfs.service.instance import Instance

PROGRAM = "llama-server"
_IDLE_SECONDS = 300
_START_SECONDS = 600
_STOP_SECONDS = 3
_LOOK_SECONDS = 1
# A context takes its memory at the start, and models now allow more than most machines hold.
_LARGEST_DEFAULT_WINDOW = 16384
_SOCKET = "llama.sock"


def listed_locally(path: str) -> ListedModel:
    window = min(gguf.context_length(path) or _LARGEST_DEFAULT_WINDOW, _LARGEST_DEFAULT_WINDOW)
    return ListedModel(os.path.basename(path).removesuffix(".gguf"), window)


def _command(model: ModelObject) -> list[str]:
    provider = model.provider
    # These files choose a program to run, so only our own or root's may choose it for us.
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
    # Our address comes last, so no argument opens the server to others. It is relative, and short.
    return [*server, *ours, "--offline", "--no-webui", "--host", _SOCKET]


class _LlamaServer:
    def __init__(self, model: ModelObject, command: list[str], folder: str) -> None:
        self.model, self.command, self.folder = model, command, folder
        self.socket = ""
        self.users = 0
        self.used = trio.current_time()
        self.leaving = False
        self.failure: CtxError | None = None
        self.settled, self.gone = trio.Event(), trio.Event()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        provider = self.model.provider
        if not shutil.which(self.command[0]):
            raise CtxError(
                "ENXIO",
                f"{provider.name} needs {self.command[0]}, which is not installed",
                f"install llama.cpp, and write its path to {provider.quoted(ProviderFile.server)}",
            )
        gguf.context_length(provider.read(ProviderFile.gguf))
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/{_SOCKET}")
        with open(f"{self.folder}/log", "wb") as log:
            # Not trio's: that forks in a thread, and the kernel ties the child to the thread.
            return subprocess.Popen(
                self.command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=linux.die_with_parent,
                process_group=0,
            )

    async def _is_ready(self) -> bool:
        """It listens at once, and answers 503 until the model is loaded."""
        with suppress(OSError, trio.BrokenResourceError):
            async with await trio.open_unix_socket(self.socket) as stream:
                await stream.send_all(b"GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n")
                return (await stream.receive_some(64)).split()[1:2] == [b"200"]
        return False

    def _not_started(self, how: str) -> CtxError:
        with open(f"{self.folder}/log", "rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - 4096))
            lines = decode(log.read()).strip().splitlines() or ["it printed nothing"]
        last = next((line for line in lines if "error" in line.lower()), lines[-1])
        cause = f"{PROGRAM} for {self.model.ref} {how}: {one_line(last)}"
        return CtxError("ECONNREFUSED", cause, f"see {self.folder}/log")

    async def _load(self, process: "subprocess.Popen[bytes]") -> None:
        with trio.move_on_after(_START_SECONDS):
            while not await self._is_ready():
                if process.poll() is not None:
                    raise self._not_started(f"ended with status {process.returncode}")
                await trio.sleep(0.05)
            return
        raise self._not_started(f"was not ready within {_START_SECONDS} seconds")

    def _time_left(self) -> float:
        """Until the next look. A model that was removed or changed has none."""
        if self.users:
            return _LOOK_SECONDS
        if not self.model.exists() or _command(self.model) != self.command:
            return 0
        idle: float = self.model.provider.read(ProviderFile.options).get("idle", _IDLE_SECONDS)
        return min(self.used + idle - trio.current_time(), _LOOK_SECONDS)

    async def _serve(self) -> None:
        process = self._spawn()
        ended = os.pidfd_open(process.pid)
        try:
            await self._load(process)
            self.settled.set()
            while process.poll() is None and (left := self._time_left()) > 0:
                with trio.move_on_after(left):
                    await trio.lowlevel.wait_readable(ended)
        finally:
            self.leaving = True
            for how in (signal.SIGTERM, signal.SIGKILL):
                if process.poll() is None:
                    os.killpg(process.pid, how)
                    with trio.move_on_after(_STOP_SECONDS, shield=True):
                        await trio.lowlevel.wait_readable(ended)
            process.poll()
            os.close(ended)

    async def run(self, idle_timer: IdleTimer) -> None:
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            with idle_timer.awake(), sockets.short(f"{self.folder}/{_SOCKET}") as self.socket:
                await self._serve()
        except (CtxError, OSError) as error:
            self.failure = explain(error)
        finally:
            self.leaving = True
            self.settled.set()
            self.gone.set()


class LocalServers:
    def __init__(self, instance: Instance, nursery: trio.Nursery, idle_timer: IdleTimer) -> None:
        self._instance, self._nursery, self._idle_timer = instance, nursery, idle_timer
        self._servers: dict[str, _LlamaServer] = {}

    @asynccontextmanager
    async def serving(self, model: ModelObject, emit: Emit) -> AsyncIterator[str]:
        """The socket of the model's server, which stays up while this is held."""
        while True:
            command, server = _command(model), self._servers.get(model.path)
            if server is None or server.gone.is_set():
                folder = f"{self._instance.live()}/local-{fnv1a(model.below_root)}"
                server = self._servers[model.path] = _LlamaServer(model, command, folder)
                self._nursery.start_soon(server.run, self._idle_timer)
            if not server.leaving and server.command == command:
                break
            # Two copies of a model may not fit in memory.
            with trio.move_on_after(_LOOK_SECONDS):
                await server.gone.wait()
        server.users += 1
        try:
            if not server.settled.is_set():
                await emit([Notice(f"starting {model.ref}")])
                await server.settled.wait()
            if failure := server.failure:
                raise CtxError(failure.code, failure.cause, failure.remedy)
            yield server.socket
        finally:
            server.users -= 1
            server.used = trio.current_time()
