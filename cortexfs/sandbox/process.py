"""A running sandbox, as the process that started it sees it."""

import itertools
import math
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import msgspec
import trio

from cortexfs.abi.errors import CtxError
from cortexfs.host import procfs
from cortexfs.host.python_commands import python_command
from cortexfs.sandbox import assumptions, inner_root, launch, system_mounts
from cortexfs.sandbox.channel import RequestHandler, serve_channel
from cortexfs.sandbox.host_folders import new_folder
from cortexfs.sandbox.inner_sockets import InnerSockets
from cortexfs.sandbox.monitor import Monitor, Note
from cortexfs.sandbox.spec import SandboxPolicy, SandboxSpec, SessionEnvironment
from cortexfs.sandbox.tool_code import ToolCode
from cortexfs.service import sockets
from cortexfs.service.activation import log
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
    ToCtxterm,
    WorkerList,
)

_ABORT_SECONDS = 0.7
_FLUSH_SECONDS = 2
# What marks the command lines of our Python processes, and of the persistent shell.
_OWN_COMMANDS = ("\0-IS\0-c\0import sys;", "\0--noediting\0-i\0")
_decode = msgspec.json.Decoder(FromCtxterm).decode


class Sandbox:
    """One bwrap process, and the two connections to it. It is started once and never reused.

    The task that calls `run` owns it. Calls go in over the first process's socket, and
    programs inside make calls over the channel socket. Whatever comes out may have been written
    by the agent, and is checked as such.
    """

    program = "cortexfs.terminal.main"
    """The module that is its first process."""

    def __init__(
        self,
        instance: Instance,
        policy: SandboxPolicy,
        environment: SessionEnvironment,
        serve_request: RequestHandler,
    ) -> None:
        self.instance = instance
        self.policy = policy
        self.environment = environment
        self.launched = trio.Event()
        """Set once bwrap is at work, or never will be."""
        self.ended = trio.Event()
        self.on_report: Callable[[Printed | WorkerList], None] = lambda frame: None
        self.on_note: Callable[[Note], None] = lambda note: None
        self.on_progress: Callable[[str], None] = lambda text: None
        self.has_proxy = False
        self.shown_tools = ""
        """The host folder that it sees as /ctx/tool, if it has tools."""
        self._serve_request = serve_request
        self._closed_monitors = 0
        # One task sends them all, since a send that is cancelled would leave half a frame.
        self._outbox, self._unsent = trio.open_memory_channel[ToCtxterm](math.inf)
        self._scope = trio.CancelScope()
        self.stop_reason = "the sandbox ended"
        self._numbers = itertools.count()
        self._waiting: dict[int, trio.MemorySendChannel[Result]] = {}
        self._stderr = b""
        self._proc = ""
        """Where the host sees the sandbox's /proc, once it has started."""
        self._starting_calls = 0
        """How many of the calls in progress may start a process."""
        self._is_quiet = True
        self._is_idle = False
        self._program_pids: set[int] | None = None
        """The processes of a coding agent itself: those that it had before its first tool call."""
        self.monitors: list[Monitor] = []
        self.index_ports: set[int] = set()
        self.left_running: list[str] = []
        """Once it has ended, the command lines that the agent had left running in it."""

    def fill_spec(self, spec: SandboxSpec) -> None:
        """Describe the sandbox. This is called in a thread."""
        from cortexfs.sandbox import build_spec  # Slow, so a wake must not wait for it.

        build_spec.fill_spec(spec)

    def _fill_in_thread(self, spec: SandboxSpec, token: trio.lowlevel.TrioToken) -> None:
        """A cancelled start does not wait for this, which may then still mount a copy."""
        try:
            self.fill_spec(spec)
        finally:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(lambda: self._release(spec) if self.ended.is_set() else None)

    def _release(self, spec: SandboxSpec) -> None:
        """Close the monitors that are still open, and remove the sandbox's folder."""
        for monitor in spec.monitors[self._closed_monitors :]:
            self._closed_monitors += 1
            for note in monitor.after_end():
                self.on_note(note)
            monitor.close()
        self.remove_folder(spec.folder)

    def remove_folder(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def _report_progress(self, text: str) -> None:
        trio.from_thread.check_cancelled()
        if text:
            trio.from_thread.run_sync(self.on_progress, text)

    async def run(
        self, files: dict[str, str], task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Start the sandbox with `files` in its /ctx, and own it until it ends."""
        owners_monitors, spec = len(self.monitors), self._new_spec(may_assume=True)
        try:
            if not await self._run_on(spec, files, task_status):
                self._closed_monitors = owners_monitors
                self._release(spec)
                del self.monitors[owners_monitors:]
                self._closed_monitors, spec = 0, self._new_spec(may_assume=False)
                await self._run_on(spec, files, task_status)
        finally:
            self._release(spec)
            for waiter in self._waiting.values():
                waiter.close()
            self.launched.set()
            self.ended.set()

    def _new_spec(self, *, may_assume: bool) -> SandboxSpec:
        folder = new_folder(self.instance, self.policy.agent)
        spec = SandboxSpec(self.instance, self.policy, self.environment, folder, self.has_proxy)
        spec.monitors, spec.index_ports = self.monitors, self.index_ports
        spec.report_progress, spec.shown_tools = self._report_progress, self.shown_tools
        spec.has_background, spec.may_assume = self._has_background, may_assume
        os.mkdir(spec.live_files)
        self.spec = spec
        return spec

    async def _launch(
        self, spec: SandboxSpec, files: dict[str, str], passed: list[int]
    ) -> subprocess.Popen[bytes]:
        own = system_mounts.own_code(has_host_usr=not self.policy.root)
        self.root = inner_root.create(f"{spec.folder}/ctx", own.python, own.path)
        self.code = ToolCode(f"{spec.live_files}/tools")
        self.root.update(files)
        token = trio.lowlevel.current_trio_token()
        await trio.to_thread.run_sync(self._fill_in_thread, spec, token, abandon_on_cancel=True)
        return launch.launch(spec, python_command(own.python, own.path, self.program), passed)

    async def _run_on(
        self, spec: SandboxSpec, files: dict[str, str], started: trio.TaskStatus[None]
    ) -> bool:
        """Run the sandbox to its end. Returns False, having run nothing, on a wrong assumption."""
        is_right = partial(trio.to_thread.run_sync, assumptions.are_true, spec)
        ours, theirs = socket.socketpair()
        self.sockets = InnerSockets()
        with ours, closing(self.sockets), ExitStack() as stack:
            with theirs, self.sockets.inner_end as inner:
                channel = stack.enter_context(sockets.listen(f"{spec.live_files}/channel"))
                try:
                    process = await self._launch(spec, files, [theirs.fileno(), inner.fileno()])
                except (CtxError, OSError):
                    if await is_right():
                        raise
                    return False
            self.launched.set()
            self._stream = JsonLineStream.of(ours, CHANNEL_FRAME_BYTES)
            try:
                if not await is_right():
                    return False
                await self._exchange_frames(process, channel, started)
            finally:
                self.left_running = self.agents_commands()
                await launch.kill(process)
                await self._stream.aclose()
        return True

    async def _exchange_frames(
        self,
        process: subprocess.Popen[bytes],
        channel: socket.socket,
        started: trio.TaskStatus[None],
    ) -> None:
        assert process.stderr
        ready = False
        with self._scope, ExitStack() as stack:
            stack.callback(self.request_stop)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._collect_stderr, process.stderr.fileno())
                with trio.move_on_after(launch.START_SECONDS):
                    ready = isinstance(await self._next_frame(), Ready)
                inside = procfs.idle_descendants(process.pid)  # It may have been killed since.
                if ready := ready and bool(inside):
                    self._proc = f"/proc/{inside[0]}/root/proc"
                    for monitor in self.monitors:
                        await monitor.start(inside[0], nursery)
                    nursery.start_soon(serve_channel, channel, self._serve_request)
                    nursery.start_soon(self._send_frames)
                    log.debug("the sandbox of %s started, pid %d", self.policy.agent, process.pid)
                    started.started()
                    await self._receive_frames()
                nursery.cancel_scope.relative_deadline = 0.5
        if not ready:
            raise launch.start_failure(self._stderr.decode(errors="replace"))
        if self._stderr:
            log.warning("a sandbox of %s said: %r", self.policy.agent, self._stderr)

    async def _receive_frames(self) -> None:
        try:
            while frame := await self._next_frame():
                if isinstance(frame, Printed | WorkerList):
                    self.on_report(frame)
                elif isinstance(frame, Finished) and frame.id in self._waiting:
                    self._waiting.pop(frame.id).send_nowait(frame.result)
        finally:
            self._scope.cancel()  # Monitors must see `stopping` before their nursery closes.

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

    def send(self, frame: ToCtxterm) -> None:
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

    async def set_idle(self, is_idle: bool) -> None:
        """Tell the monitors whether the coding agent that runs inside is outside its tool calls."""
        if is_idle == self._is_idle or self.stopping:
            return
        self._is_idle = is_idle
        if not is_idle and self._program_pids is None:
            self._program_pids = set(self._processes())
        for monitor in self.monitors:
            await monitor.set_idle(is_idle)

    def _processes(self) -> list[int]:
        """Return the ids inside, apart from that of init. Its /proc lists only those."""
        try:
            names = os.listdir(self._proc) if self._proc else []
        except OSError:  # It has ended.
            return []
        return [int(name) for name in names if name.isdigit() and name != "1"]

    def agents_commands(self, but_for: Container[int] = ()) -> list[str]:
        """Return the command lines of the processes inside that are not our own."""
        commands = []
        for child in self._processes():
            with suppress(OSError), open(f"{self._proc}/{child}/cmdline", "rb") as file:
                line = file.read(1024).decode(errors="replace")
                if (
                    line
                    and child not in but_for
                    and not any(mark in line for mark in _OWN_COMMANDS)
                ):
                    commands.append(line.replace("\0", " ").strip())
        return commands

    def _has_background(self) -> bool:
        """Looking is skipped while nothing can have started."""
        if self._is_quiet or (self._is_idle and self._program_pids is None):
            return False
        found = bool(self.agents_commands(self._program_pids or ()))
        self._is_quiet = not (found or self._starting_calls)
        return found

    async def flush(self) -> None:
        """Return once every report of what has happened so far has been delivered."""
        number, results = self._expect()
        self.send(Flush(number))
        with trio.move_on_after(_FLUSH_SECONDS):
            await anext(results, None)

    async def call(self, invocation: Invocation, origin: Origin = "model") -> Result:
        """Run a call. If this is cancelled, all that the call started has ended when it returns."""
        try:
            for monitor in self.monitors:
                await monitor.before_call()
        except CtxError as error:
            self.request_stop(f"the sandbox was ended: {error.cause}")
            raise
        number, results = self._expect()
        text = "\n".join(map(str, invocation.input.values()))
        is_file_tool = invocation.kind == "core" and invocation.tool.startswith("fs.")
        with self._monitored(text, may_start=not is_file_tool):
            self.send(Invoke(number, invocation, origin))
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
            return Result(f"{self.stop_reason}; the call's outcome is unknown", "ECONNRESET")
        self._explain(result)
        result.content = bounded(result.content, spill=False)
        return result

    @contextmanager
    def _monitored(self, text: str, *, may_start: bool = True) -> Iterator[None]:
        """Tell the monitors of the start and the end of a call, whose input is `text`."""
        if may_start:
            self._starting_calls += 1
            self._is_quiet = False
        for monitor in self.monitors:
            monitor.call_began()
            monitor.note_input(text)
        try:
            yield
        finally:
            if may_start:
                self._starting_calls -= 1
            for monitor in self.monitors:
                monitor.call_ended()

    def _explain(self, result: Result) -> None:
        for monitor in self.monitors:
            for note in monitor.after_call(result):
                self.on_note(note)

    async def _abort(self, number: int, results: trio.MemoryReceiveChannel[Result]) -> bool:
        self.send(Abort(number))
        with trio.move_on_after(0 if self.stopping else _ABORT_SECONDS, shield=True):
            return await anext(results, None) is not None
        return False

    def request_stop(self, why: str = "") -> None:
        self.stop_reason = why or self.stop_reason
        self._scope.cancel()

    @property
    def stopping(self) -> bool:
        return self._scope.cancel_called or self.ended.is_set()

    async def stop(self, why: str = "") -> None:
        self.request_stop(why)
        await self.ended.wait()
