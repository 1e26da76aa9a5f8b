"""A session's sandbox: started at its first tool call, and again whenever its terms change."""

import dataclasses
import os
import time
from collections.abc import Callable, Sequence

import trio

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.mounts import Mount, narrows, within
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution.scrollback import TERMINAL_CHANGED, Broadcast, Scrollback
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.mcp.client.session_servers import SessionServers
from cortexfs.sandbox import inner_root
from cortexfs.sandbox.process import Answer, Sandbox
from cortexfs.sandbox.spec import HOME, SandboxPolicy, SessionEnvironment
from cortexfs.tools.protocol import Keystrokes, OpenTerminal, Printed, WorkerInfo, WorkerList

_READABLE = (AgentFile.policy, AgentFile.model, AgentFile.system, AgentFile.limits)
_CHECK_SECONDS = 0.5


def _granted_files(agent: AgentDefinition) -> dict[str, str]:
    """What the sandbox's /ctx holds: copies, so that nothing there leads back out."""
    files = {f"agent/{agent.name}.d/policy": agent.text(AgentFile.policy)}
    for tool in agent.tools():
        files |= inner_root.tool_files(tool)
    for kind, name, permission in agent.rights():
        if (kind, permission) == ("agent", "read"):
            other = AgentDefinition.named(agent.instance, name)
            if other.exists():
                files |= {f"agent/{name}.d/{c.name}": other.text(c) for c in _READABLE}
        elif (kind, permission) == ("session", "read") and name != "index":
            session = SessionDirectory.of(agent.instance, agent.name).session(name)
            place = os.path.relpath(session.files.folder, agent.instance.root)
            for file in ("latest.md", "messages.jsonl") if session.exists() else ():
                files[f"{place}/{file}"] = session.files.read(file).decode(errors="replace")
    return files


def narrowed(asked: Mount, given: Sequence[Mount]) -> Mount | None:
    """`asked` with the options of the line that it selects or narrows, if there is one."""
    for line in given:
        mount = asked._replace(options=line.options)
        # The agent may have planted a link below a source that it can write.
        inside = within(os.path.realpath(asked.source), os.path.realpath(line.source))
        if inside and narrows(mount, line):
            return mount
    return None


class SessionSandbox:
    def __init__(
        self,
        agent: AgentDefinition,
        nursery: trio.Nursery,
        answer: Answer,
        changed: Callable[[], None],
    ) -> None:
        """`changed` is called when `resident` has."""
        self.setting = SessionEnvironment()
        self.cwd = HOME
        self.mounts: Sequence[Mount] = ()
        """If there are any, the sandbox gets these in place of the mount file's lines."""
        self.sandbox: Sandbox | None = None
        self.screen = Scrollback()
        self.placed = 0.0
        """When a run, or `start`, last came to this session."""
        self.stops = 0
        """How often a person has stopped it."""
        self.resident: list[dict[str, object]] = []
        """Its resident workers, each with `tool` and `bytes`, as the runtime publishes them."""
        self.servers = SessionServers(nursery, self._warned, self._count)
        self._workers: list[WorkerInfo] = []
        self._agent = agent
        self._nursery = nursery
        self._answer = answer
        self._changed = changed
        self._turn = trio.Lock()
        self._mount_born = 0
        self._shown: object = None
        self._size: tuple[int, int] | None = None
        self._holders: dict[object, Callable[[], None]] = {}
        self._keeper = trio.CancelScope()
        self._let_go = Broadcast()

    @property
    def held(self) -> bool:
        """A person has started this sandbox or is attached to it, so it outlasts `idle`."""
        return bool(self._holders)

    def holds(self, who: object) -> bool:
        return who in self._holders

    def hold(self, who: object, on_release: Callable[[], None] = lambda: None) -> None:
        if not self._holders:
            self._keeper = trio.CancelScope()
            self._nursery.start_soon(self._keep, self._keeper)
        self._holders[who] = on_release

    def release(self, who: object) -> None:
        self._holders.pop(who, lambda: None)()
        if not self._holders:
            self._keeper.cancel()
            self._let_go.ring()

    async def released(self) -> None:
        """Return once it is not held."""
        while self.held:
            await self._let_go.next.wait()

    async def _keep(self, scope: trio.CancelScope) -> None:
        """Bring a held sandbox back whenever it ends, or has been left behind by an edit."""
        trouble = ""
        with scope:
            while True:
                await trio.sleep(_CHECK_SECONDS)
                try:
                    if not self._agent.exists() and self._born():
                        self._nursery.start_soon(self.dismiss)
                        return
                    await self.ready(restart=not (self.sandbox and self.sandbox.busy))
                    trouble = ""
                except (CtxError, OSError) as error:
                    if (cause := explain(error).cause) != trouble:
                        self.screen.note(f"the terminal is waiting: {cause}")
                    trouble = cause

    @property
    def running(self) -> bool:
        return self.sandbox is not None and not self.sandbox.stopping

    def refresh_files(self) -> None:
        """A run has come: have its first call generate the sandbox's /ctx anew."""
        self._shown = None
        self.placed = time.monotonic()
        TERMINAL_CHANGED.ring()

    def _sandbox_policy(self) -> SandboxPolicy:
        sandbox_policy = self._agent.sandbox_policy()
        if not self.mounts:
            return sandbox_policy
        mounts = (narrowed(mount, sandbox_policy.mounts) for mount in self.mounts)
        return dataclasses.replace(sandbox_policy, mounts=tuple(filter(None, mounts)))

    def _born(self) -> int:
        """A bind from the mount goes dead when the mount restarts."""
        return os.stat(f"{self._agent.instance.root}/status").st_mtime_ns

    async def ready(self, *, restart: bool = True) -> Sandbox:
        """A sandbox that matches the agent's files as they are now.

        Without `restart`, one that runs will do if it has no more than they grant.
        """
        async with self._turn:
            agent = self._agent
            sandbox_policy, rights, born = self._sandbox_policy(), agent.rights(), self._born()
            if (sandbox := self.sandbox) and self.running:
                fits = (sandbox.sandbox_policy, sandbox.setting) == (sandbox_policy, self.setting)
                fits &= born == self._mount_born
                if fits or not (restart or sandbox_policy.narrower_than(sandbox.sandbox_policy)):
                    if self._shown != rights:
                        sandbox.root.update(_granted_files(agent))
                        self._shown = rights
                    return sandbox
                what = "agent's files changed" if born == self._mount_born else "mount restarted"
                sandbox.request_stop(f"the sandbox was ended, as the {what}")
            if sandbox:
                await sandbox.stop()
            sandbox = Sandbox(agent.instance, sandbox_policy, self.setting, self._answer)
            sandbox.on_news = self._heard
            await self._nursery.start(self._own, sandbox, _granted_files(agent))
            self.sandbox, self._mount_born, self._shown = sandbox, born, rights
            if self._size:
                sandbox.tell(OpenTerminal(self.cwd, *self._size))
            return sandbox

    async def _own(
        self, sandbox: Sandbox, files: dict[str, str], task_status: trio.TaskStatus[None]
    ) -> None:
        await sandbox.run(files, task_status)
        self.screen.ended(sandbox.why)
        self._heard(WorkerList([]))
        await self.servers.stop(sandbox.why)

    def _heard(self, frame: Printed | WorkerList) -> None:
        if isinstance(frame, Printed):
            self.screen.printed(frame)
        else:
            self._workers = frame.workers
            self._count()

    def _count(self) -> None:
        if (workers := self.servers.seated(self._workers)) or self.resident:
            self.resident = [{"tool": one.tool[:64], "bytes": one.bytes} for one in workers]
            self._changed()

    def _warned(self, text: str) -> None:
        self.screen.note(text)
        self._agent.log(text)

    def open(self, size: tuple[int, int] | None = None) -> None:
        """Have a prompt on the terminal, of this size in rows and columns."""
        self._size = size or self._size or (24, 80)
        if self.sandbox:
            self.sandbox.tell(OpenTerminal(self.cwd, *self._size))

    def type(self, text: str, size: tuple[int, int]) -> None:
        """The terminal takes the size of whoever typed last."""
        if size != self._size:
            self.open(size)
        if self.sandbox:
            self.sandbox.tell(Keystrokes(text))

    def enforce(self) -> None:
        """End a sandbox that has more than its agent now grants, with what runs in it."""
        if self.sandbox:
            try:
                has_more = self._sandbox_policy().narrower_than(self.sandbox.sandbox_policy)
            except (CtxError, OSError):
                has_more = True
            if has_more:
                self.sandbox.request_stop("the sandbox was ended, as the agent's rights changed")

    async def stop(self, why: str = "") -> None:
        async with self._turn:
            if self.sandbox:
                await self.sandbox.stop(why)
                await self.servers.stop(why)
                self.sandbox = None

    async def dismiss(self) -> None:
        """Stop it for good, and send away all who are attached."""
        for who in list(self._holders):
            self.release(who)
        self.mounts, self._size = (), None
        await self.stop("the terminal was stopped")
        self.stops += 1
        TERMINAL_CHANGED.ring()
