"""A running sandbox, from the outside."""

import glob
import itertools
import math
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
import trio

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import socket_key
from cortexfs.host import linux
from cortexfs.sandbox import launch, system
from cortexfs.sandbox.build_spec import build_spec
from cortexfs.sandbox.inner_root import InnerRoot
from cortexfs.sandbox.spec import SandboxPolicy, SandboxSpec, SessionEnvironment
from cortexfs.service import sockets
from cortexfs.service.activation import log, report
from cortexfs.service.instance import Instance
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.tools.output import bounded
from cortexfs.tools.protocol import (
    CHANNEL_FRAME_BYTES,
    Abort,
    Finished,
    Flush,
    FromCtxterm,
    Invocation,
    Invoke,
    Origin,
    Printed,
    Ready,
    Result,
    SandboxToolRequest,
    ToCtxterm,
    WorkerList,
)
from cortexfs.tools.workers.pool import python_command

_START_SECONDS = 60
_ABORT_SECONDS = 0.7
_FLUSH_SECONDS = 2
_MAX_ASKERS = 16

Answer = Callable[[SandboxToolRequest], Awaitable[Result]]

_decode = msgspec.json.Decoder(FromCtxterm).decode


def _boxes(instance: Instance, agent: str) -> str:
    """Not in the runtime directory, which is often mounted noexec."""
    return f"{instance.private()}/box/{socket_key(f'agent/{agent}')}"


def remove_leftovers(instance: Instance, agent: str) -> None:
    """Remove what a killed runtime of this agent left of its sandboxes."""
    shutil.rmtree(_boxes(instance, agent), ignore_errors=True)


def remove_abandoned(instance: Instance, agent: str) -> None:
    """The same where several commands share the name, and any of them may have been killed."""
    for box in glob.glob(f"{glob.escape(_boxes(instance, agent))}/*"):
        with suppress(OSError):
            if time.time() - os.stat(box).st_mtime > _START_SECONDS:
                try:
                    sockets.connect(f"{box}/channel", patience=0).close()
                except CtxError:
                    shutil.rmtree(box)


class Sandbox:
    """Whatever comes out of it was written by the agent, and is checked as such."""

    program = "cortexfs.terminal.main"
    """The module that is its first process."""

    def __init__(
        self,
        instance: Instance,
        sandbox_policy: SandboxPolicy,
        setting: SessionEnvironment,
        answer: Answer,
    ) -> None:
        self.instance = instance
        self.sandbox_policy = sandbox_policy
        self.setting = setting
        self.ended = trio.Event()
        self.on_news: Callable[[Printed | WorkerList], None] = lambda frame: None
        self._answer = answer
        # One task sends them all, since a send that is cancelled would leave half a frame.
        self._outbox, self._unsent = trio.open_memory_channel[ToCtxterm](math.inf)
        self._scope = trio.CancelScope()
        self.why = "the sandbox ended"
        self._numbers = itertools.count()
        self._waiting: dict[int, trio.MemorySendChannel[Result]] = {}
        self._stderr = b""

    def survey(self, box: str) -> SandboxSpec:
        """Called in a thread. `box` is the sandbox's folder on the host."""
        return build_spec(self.instance, self.sandbox_policy, self.setting, box)

    async def run(
        self, files: dict[str, str], task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Start the sandbox with `files` in its /ctx, and own it until it ends."""
        boxes = _boxes(self.instance, self.sandbox_policy.agent)
        os.makedirs(boxes, 0o700, exist_ok=True)
        box = tempfile.mkdtemp(dir=boxes)
        try:
            own = system.own_code(has_host_usr=not self.sandbox_policy.root)
            self.root = InnerRoot(f"{box}/ctx", own.python, own.path)
            self.root.update(files)
            view = await trio.to_thread.run_sync(self.survey, box, abandon_on_cancel=True)
            command = python_command(own.python, own.path, self.program)
            ours, theirs = socket.socketpair()
            with sockets.listen(f"{box}/channel") as channel, ours:
                with theirs:
                    process = launch.launch(view, command, box, theirs.fileno())
                self._stream = JsonLineStream.of(ours, CHANNEL_FRAME_BYTES)
                try:
                    await self._attend(process, channel, task_status)
                finally:
                    await _end(process)
                    await self._stream.aclose()
        finally:
            shutil.rmtree(box, ignore_errors=True)
            for waiter in self._waiting.values():
                waiter.close()
            self.ended.set()

    async def _attend(
        self,
        process: subprocess.Popen[bytes],
        channel: socket.socket,
        started: trio.TaskStatus[None],
    ) -> None:
        assert process.stderr
        ready = False
        with self._scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._collect_stderr, process.stderr.fileno())
                with trio.move_on_after(_START_SECONDS):
                    ready = isinstance(await self._next_frame(), Ready)
                if ready:
                    nursery.start_soon(self._serve_channel, channel)
                    nursery.start_soon(self._send_frames)
                    started.started()
                    while frame := await self._next_frame():
                        if isinstance(frame, Printed | WorkerList):
                            self.on_news(frame)
                        elif isinstance(frame, Finished) and frame.id in self._waiting:
                            self._waiting.pop(frame.id).send_nowait(frame.result)
                    nursery.cancel_scope.cancel()
                nursery.cancel_scope.relative_deadline = 0.5
        if not ready:
            raise launch.start_failure(self._stderr.decode(errors="replace"))
        if self._stderr:
            log.warning("a sandbox of %s said: %r", self.sandbox_policy.agent, self._stderr)

    async def _send_frames(self) -> None:
        with suppress(*DISCONNECTED):
            async for frame in self._unsent:
                await self._stream.send(frame)

    async def _next_frame(self) -> FromCtxterm | None:
        try:
            frame: FromCtxterm = _decode(await self._stream.line() or b"")
        except (msgspec.DecodeError, UnicodeError, RecursionError, CtxError):
            return None
        return frame

    async def _collect_stderr(self, fd: int) -> None:
        while True:
            await trio.lowlevel.wait_readable(fd)
            if not (data := os.read(fd, 4096)):
                return
            self._stderr = (self._stderr + data)[-4096:]

    async def _serve_channel(self, channel: socket.socket) -> None:
        room = trio.Semaphore(_MAX_ASKERS)

        async def serve(connected: trio.socket.SocketType) -> None:
            with connected, suppress(*DISCONNECTED):
                await self._serve_asker(JsonLineStream(trio.SocketStream(connected)))
            room.release()

        with trio.socket.from_stdlib_socket(channel.dup()) as listener:
            async with trio.open_nursery() as nursery:
                while True:
                    await room.acquire()
                    nursery.start_soon(serve, (await listener.accept())[0])

    async def _serve_asker(self, stream: JsonLineStream) -> None:
        async def cancel_if_left() -> None:
            await stream.peek()
            nursery.cancel_scope.cancel()

        result = Result("cancelled", "ECANCELED")
        try:
            value = frames.parse_object(await stream.line() or b"", "the call")
            ask = frames.convert(value, SandboxToolRequest, "the call")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel_if_left)
                result = await self._answer(ask)
                nursery.cancel_scope.cancel()
        except Exception as error:
            result = Result.of(report(error))
        await stream.send(result)

    def tell(self, frame: ToCtxterm) -> None:
        if not self.stopping:
            self._outbox.send_nowait(frame)

    def _expect(self) -> tuple[int, trio.MemoryReceiveChannel[Result]]:
        number = next(self._numbers)
        self._waiting[number], results = trio.open_memory_channel[Result](1)
        if self.ended.is_set():
            self._waiting[number].close()
        return number, results

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    async def flush(self) -> None:
        """Return once `on_news` has heard of all that happened so far."""
        number, results = self._expect()
        self.tell(Flush(number))
        with trio.move_on_after(_FLUSH_SECONDS):
            await anext(results, None)

    async def call(self, invocation: Invocation, origin: Origin = "model") -> Result:
        """If this is cancelled, all that the call started has ended when it returns."""
        number, results = self._expect()
        self.tell(Invoke(number, invocation, origin))
        try:
            result = await anext(results, None)
        except trio.Cancelled:
            if number in self._waiting and not await self._abort(number, results):
                self.request_stop()
            # The sandbox's end waits for a call that came from inside it.
            if self.stopping and origin == "model":
                with trio.CancelScope(shield=True):
                    await self.ended.wait()
            raise
        if result is None:
            return Result(f"{self.why}; the call's outcome is unknown", "ECONNRESET")
        result.content = bounded(result.content, spill=False)
        return result

    async def _abort(self, number: int, results: trio.MemoryReceiveChannel[Result]) -> bool:
        self.tell(Abort(number))
        with trio.move_on_after(0 if self.stopping else _ABORT_SECONDS, shield=True):
            return await anext(results, None) is not None
        return False

    def request_stop(self, why: str = "") -> None:
        self.why = why or self.why
        self._scope.cancel()

    @property
    def stopping(self) -> bool:
        return self._scope.cancel_called or self.ended.is_set()

    async def stop(self, why: str = "") -> None:
        self.request_stop(why)
        await self.ended.wait()


async def _end(process: subprocess.Popen[bytes]) -> None:
    """Return only when no process of the sandbox is left."""
    # bwrap's child is the sandbox's init, whose exit waits for all the others.
    for pid in linux.descendants(process.pid)[:1]:
        with suppress(ProcessLookupError):
            handle = os.pidfd_open(pid)
            try:
                signal.pidfd_send_signal(handle, signal.SIGKILL)
                with trio.move_on_after(5, shield=True):
                    await trio.lowlevel.wait_readable(handle)
            finally:
                os.close(handle)
    with process:
        process.kill()
