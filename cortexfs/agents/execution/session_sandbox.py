"""A session's sandbox: started when a tool call needs it, and restarted when its policy changes.

The sandbox is replaced when the user edits the agent's mounts, `network:default` rule, `hide`,
`env`, `root` or limits, and when the mount restarts. An edit that reduces access stops the sandbox
at once. Any other edit waits for the running call to end. A terminal that the user started or
attached to comes back automatically, with its scrollback but with a new shell.

If a sandbox ends while something runs in its background, as it does after `idle`, the model is told
which commands were stopped.

If the agent's runtime process is killed, the sandbox dies with it, and the user must run `start`
again.
"""

import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import msgspec
import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.mounts import Mount, narrows
from cortexfs.abi.paths import within
from cortexfs.abi.policy import Right
from cortexfs.abi.runtime_status import WorkerStatus
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition, Permissions
from cortexfs.agents.execution.command_sandbox import CommandSandbox
from cortexfs.agents.execution.network_gate import NetworkGate
from cortexfs.agents.execution.network_listeners import NetworkListeners
from cortexfs.agents.execution.pending_notes import PendingNotes
from cortexfs.agents.execution.scrollback import TERMINAL_CHANGED, Broadcast, Scrollback
from cortexfs.agents.execution.shown_files import granted_files, shown_tools
from cortexfs.agents.execution.worker_cache import WorkerCache
from cortexfs.mcp.client.session_servers import SessionServers
from cortexfs.sandbox.channel import RequestHandler
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import HOME, SandboxPolicy, SandboxSpec, SessionEnvironment
from cortexfs.tools import catalog
from cortexfs.tools.protocol import Evict, Keystrokes, OpenTerminal, Printed, WorkerList

_CHECK_SECONDS = 0.5
# A runtime's first sandbox has modules to load and caches to fill. It starts this much later, so
# that it does not hold up the first request of a caller who has already waited for the wake.
_FIRST_START_SECONDS = 0.2
# Many starts at once fight over the GIL, and hold up every run's first request. A call that needs
# its sandbox does not wait for a turn.
_EARLY_STARTS = trio.CapacityLimiter(2)
# A run waits this long at most for its sandbox's launch, so that they do not fight over the GIL.
_LAUNCH_SECONDS = 0.1


def select_mount(asked: Mount, granted: Sequence[Mount]) -> Mount | None:
    """Return `asked` with the options of the granted line that it equals or narrows, if any."""
    for line in granted:
        mount = asked._replace(options=line.options)
        # The agent may have planted a link below a source that it can write.
        inside = within(os.path.realpath(asked.source), os.path.realpath(line.source))
        if inside and narrows(mount, line):
            return mount
    return None


def _may_run(permissions: Permissions, name: str) -> bool:
    """Whether a tool still exists, and both the agent's policy and its own allow it."""
    tool = catalog.find(permissions.agent.tool_path(), name)
    return bool(tool) and not permissions.refusal(Right("tool", name, "execute"), tool)


class SessionSandbox:
    """The sandbox of one session, across the processes that start and end for it.

    The session's `AgentSteps` owns it, and it lives as long as the conversation. It keeps what
    outlasts a restart: the scrollback, the terminal's size, and who holds the sandbox open.
    """

    _any_has_started = False

    def __init__(
        self,
        agent: AgentDefinition,
        nursery: trio.Nursery,
        serve_request: RequestHandler,
        changed: Callable[[], None],
        on_loss: Callable[[str], None],
    ) -> None:
        """`changed` is called whenever `resident` changes.

        `on_loss` gets a notice for the model when background processes end with the sandbox.
        """
        self.notes = PendingNotes(agent)
        self.network = NetworkGate(agent, self.notes.add)
        self._listeners: NetworkListeners | None = None
        self._on_loss = on_loss
        self.environment = SessionEnvironment()
        self.on_progress: Callable[[str], None] = lambda text: None
        self.cwd = HOME
        self.mounts: Sequence[Mount] = ()
        """If there are any, the sandbox gets these in place of the mount file's lines."""
        self.scrollback = Scrollback()
        self.last_used = 0.0
        """When a run or a `start` request last came to this session; 0 if none has."""
        self.stops = 0
        """How often the user has stopped it."""
        self.resident: list[WorkerStatus] = []
        self.servers = SessionServers(nursery, self._warn, self._count_workers)
        self.workers = WorkerCache(self._stop_worker)
        self._process: Sandbox | None = None
        self._unused: CommandSandbox | None = None
        """One that was started for a command which has not come yet. It takes no calls."""
        self._reported: list[WorkerStatus] = []
        self._agent = agent
        self._nursery = nursery
        self._serve_request = serve_request
        self._changed = changed
        self._lock = trio.Lock()
        self._mount_started = 0
        self._rights_shown: object = None
        self._size: tuple[int, int] | None = None
        self._holders: dict[object, Callable[[], None]] = {}
        self._keep_alive = trio.CancelScope()
        self._early_start = trio.CancelScope()
        self._released = Broadcast()

    @property
    def held(self) -> bool:
        """Whether the user has started it or is attached to it, so that it outlasts `idle`."""
        return bool(self._holders)

    def is_held_by(self, holder: object) -> bool:
        return holder in self._holders

    def hold(self, holder: object, on_release: Callable[[], None] = lambda: None) -> None:
        if not self._holders:
            self._keep_alive = trio.CancelScope()
            self._nursery.start_soon(self._keep_running, self._keep_alive)
        self._holders[holder] = on_release

    def release(self, holder: object) -> None:
        self._holders.pop(holder, lambda: None)()
        if not self._holders:
            self._keep_alive.cancel()
            self._released.notify()

    async def wait_released(self) -> None:
        while self.held:
            await self._released.next.wait()

    async def _keep_running(self, scope: trio.CancelScope) -> None:
        """Restart a held sandbox whenever it ends, or no longer matches the agent's files."""
        last_problem = ""
        with scope:
            while True:
                await trio.sleep(_CHECK_SECONDS)
                try:
                    if not self._agent.exists() and self._mount_start_time():
                        self._nursery.start_soon(self.close_terminal)
                        return
                    await self.ready(restart=not (self._process and self._process.busy))
                    last_problem = ""
                except (CtxError, OSError) as error:
                    if (cause := explain(error).cause) != last_problem:
                        self.scrollback.note(f"the terminal is waiting: {cause}")
                    last_problem = cause

    @property
    def running(self) -> bool:
        return self._process is not None and not self._process.stopping

    @property
    def has_process(self) -> bool:
        """Whether anything may still run in it, or in its MCP servers."""
        is_alive = self._process is not None and not self._process.ended.is_set()
        return is_alive or bool(self.servers.workers())

    @property
    def is_launched_for_command(self) -> bool:
        return self._unused is not None

    def has_background(self) -> bool:
        """Whether a process that the agent started is running. A thread may call this."""
        process = self._process
        return bool(process and not process.ended.is_set() and process.agents_commands())

    async def set_idle(self, is_idle: bool) -> None:
        """Note whether the coding agent that runs in it is outside its tool calls."""
        if self._process:
            await self._process.set_idle(is_idle)

    def save_pasted(self, path: str, image: bytes) -> str:
        process = self._process
        return process.save_pasted(path, image) if isinstance(process, CommandSandbox) else ""

    def refresh_copy(self) -> None:
        """Show what the user's editor has saved in the folder of the session's private copy."""
        if self._process and self.running and (copy := self._process.spec.copy):
            with suppress(CtxError):
                copy.refresh()

    def mark_used(self) -> None:
        """Note that a run has come. Its first call generates the sandbox's /ctx again."""
        self._rights_shown = None
        self.last_used = time.monotonic()
        TERMINAL_CHANGED.notify()

    def _policy(self, permissions: Permissions) -> SandboxPolicy:
        policy = permissions.sandbox_policy()
        if not self.mounts:
            return policy
        mounts = (select_mount(mount, policy.mounts) for mount in self.mounts)
        return msgspec.structs.replace(policy, mounts=tuple(filter(None, mounts)))

    def _mount_start_time(self) -> int:
        """Return when the mount started. A bind from it goes dead when it restarts."""
        return os.stat(f"{self._agent.instance.root}/status").st_mtime_ns

    async def ready(self, *, restart: bool = True) -> Sandbox:
        """Return a running sandbox that matches the agent's files as they are now.

        Without `restart`, one that is already running is kept unless it has more than they grant.
        """
        async with self._lock:
            self._drop_unused()
            permissions, mount_started = self._agent.permissions(), self._mount_start_time()
            policy, rights = self._policy(permissions), permissions.rights()
            if (process := self._process) and self.running:
                same_mount = mount_started == self._mount_started
                fits = (process.policy, process.environment) == (policy, self.environment)
                # A new start would end the command that it was started for.
                restart = restart and not isinstance(process, CommandSandbox)
                if (fits and same_mount) or not (restart or policy.narrower_than(process.policy)):
                    if self._rights_shown != rights:
                        self._show_tools()
                        process.root.update(granted_files(permissions))
                        process.code.remove_unless(partial(_may_run, permissions))
                        self._rights_shown = rights
                    await self._update_ports(permissions)
                    return process
                what = "agent's rights or settings changed" if same_mount else "mount restarted"
                process.request_stop(f"the sandbox was ended, as the {what}")
            if process:
                await process.stop()
            process = Sandbox(self._agent.instance, policy, self.environment, self._serve_request)
            await self._start(process, permissions, mount_started)
            return process

    def start_early(self) -> None:
        """Start it in the background, so that it is ready by the model's first reply."""
        self._early_start = trio.CancelScope()
        self._nursery.start_soon(self._start_early, self._early_start)

    async def _start_early(self, scope: trio.CancelScope) -> None:
        with scope, suppress(CtxError, OSError):  # A call meets the same error, and reports it.
            await trio.sleep(0 if self._any_has_started else _FIRST_START_SECONDS)
            async with _EARLY_STARTS:
                if not self.running and self._agent.sandbox_policy().access("mount", "workspace"):
                    await self.ready()

    async def launch_for_command(self) -> None:
        """Launch the sandbox that `for_command` will need, to boot while the run is stored."""
        if self.running or self._lock.locked():  # A run that may yet be refused must end nothing.
            return
        permissions = self._agent.permissions()
        process, self._early_start = self._command_sandbox(permissions), trio.CancelScope()
        self._nursery.start_soon(self._start_unused, process, permissions, self._early_start)
        with trio.move_on_after(_LAUNCH_SECONDS):
            await process.launched.wait()

    async def _start_unused(
        self, process: CommandSandbox, permissions: Permissions, scope: trio.CancelScope
    ) -> None:
        with scope, suppress(CtxError, OSError):  # The command meets the same error.
            async with self._lock:
                if self.running:
                    return
                if self._process:
                    await self._process.stop()
                self._unused = process
                await self._start(process, permissions, self._mount_start_time())

    def _drop_unused(self) -> None:
        if unused := self._unused:
            self._unused = None
            unused.request_stop()

    def cancel_early_start(self) -> None:
        self._early_start.cancel()
        self._drop_unused()

    def _show_tools(self) -> str:
        return shown_tools(self._agent.instance, self._agent.name).update()

    async def _start(self, process: Sandbox, permissions: Permissions, mount_started: int) -> None:
        process.on_report, process.on_note = self._on_report, self.notes.add
        process.on_progress, process.shown_tools = self.on_progress, self._show_tools()
        self._listeners = (
            None if process.policy.network else NetworkListeners(process, self.network)
        )
        if self._listeners:
            process.has_proxy = True
            process.monitors.append(self._listeners)
        await self._nursery.start(self._supervise, process, granted_files(permissions))
        self._process, self._mount_started = process, mount_started
        SessionSandbox._any_has_started = True
        self._rights_shown = permissions.rights()
        self.workers = WorkerCache(self._stop_worker)
        if self._size:
            process.send(OpenTerminal(self.cwd, *self._size))
        await self._update_ports(permissions)

    def _command_sandbox(self, permissions: Permissions) -> CommandSandbox:
        policy = self._policy(permissions)
        return CommandSandbox(self._agent.instance, policy, self.environment, self._serve_request)

    def _is_current(self, process: Sandbox, permissions: Permissions) -> bool:
        """Whether it is running, and is what a new start would give."""
        return (
            process is self._process
            and self.running
            and (process.policy, process.environment)
            == (self._policy(permissions), self.environment)
            and self._rights_shown == permissions.rights()
            and self._mount_started == self._mount_start_time()
        )

    @asynccontextmanager
    async def for_command(
        self, add_files: Callable[[SandboxSpec], None] | None = None
    ) -> AsyncIterator[CommandSandbox]:
        """Replace the sandbox by one that takes a command, for the time of this context."""
        async with self._lock:
            permissions, process = self._agent.permissions(), self._unused
            self._unused = None
            if add_files or not (process and self._is_current(process, permissions)):
                if self._process:
                    await self._process.stop("the sandbox was ended, to run a command in a new one")
                process = self._command_sandbox(permissions)
                process.add_files = add_files
                await self._start(process, permissions, self._mount_start_time())
        try:
            yield process
        finally:
            with trio.CancelScope(shield=True):
                await process.stop()

    async def _update_ports(self, permissions: Permissions) -> None:
        if self._listeners and self.running:
            await self._listeners.update(permissions)

    async def _supervise(
        self, process: Sandbox, files: dict[str, str], task_status: trio.TaskStatus[None]
    ) -> None:
        try:
            await process.run(files, task_status)
        finally:
            if lost := [one_line(command, 80) for command in process.left_running]:
                listed = "; ".join(lost[:5]) + ("; and more" if lost[5:] else "")
                self._on_loss(
                    f"{process.stop_reason}, which emptied /tmp and stopped what was running in"
                    f" the background: {listed}"
                )
        self.scrollback.ended(process.stop_reason)
        self._on_report(WorkerList([]))
        await self.servers.stop(process.stop_reason)

    def _on_report(self, frame: Printed | WorkerList) -> None:
        if isinstance(frame, Printed):
            self.scrollback.printed(frame)
        else:
            self._reported = frame.workers
            self._count_workers()

    def _count_workers(self) -> None:
        if (workers := self._reported + self.servers.workers()) or self.resident:
            self.resident = [WorkerStatus(worker.tool[:64], worker.bytes) for worker in workers]
            self._changed()

    def _stop_worker(self, key: str) -> None:
        self.servers.evict(key)
        if self._process:
            self._process.send(Evict(key))

    def _warn(self, text: str) -> None:
        self.scrollback.note(text)
        self._agent.log(text)

    async def flush(self) -> None:
        """Wait until the scrollback and `resident` show all that has happened so far."""
        if self._process:
            await self._process.flush()

    def open_terminal(self, size: tuple[int, int] | None = None) -> None:
        """Show a prompt on the terminal, and give it this size in rows and columns."""
        self._size = size or self._size or (24, 80)
        if self._process:
            self._process.send(OpenTerminal(self.cwd, *self._size))

    def type(self, text: str, size: tuple[int, int]) -> None:
        """Type into the terminal, which takes the size of whoever typed last."""
        if size != self._size:
            self.open_terminal(size)
        if self._process:
            self._process.send(Keystrokes(text))

    def enforce_policy(self) -> None:
        """Close the connections, or end the whole sandbox, that policy no longer allows."""
        self.network.close_revoked()
        if self._process:
            try:
                policy = self._policy(permissions := self._agent.permissions())
                self._nursery.start_soon(self._update_ports, permissions)
                has_more = policy.narrower_than(self._process.policy)
            except (CtxError, OSError):
                has_more = True
            if has_more:
                self._process.request_stop("the sandbox was ended, as the agent's rights changed")

    async def stop(self, why: str = "") -> None:
        async with self._lock:
            if self._process:
                await self._process.stop(why)
                await self.servers.stop(why)
                self._process = None

    async def close_terminal(self) -> None:
        """Stop the sandbox for good, and disconnect everyone who is attached."""
        for holder in list(self._holders):
            self.release(holder)
        self.mounts, self._size = (), None
        await self.stop("the terminal was stopped")
        self.stops += 1
        TERMINAL_CHANGED.notify()
