"""A session's MCP servers. Each has a sandbox, for as long as it keeps its seat in the pool."""

from collections.abc import Callable

import trio

from cortexfs.mcp.client import definition
from cortexfs.mcp.client.sandbox import ServerSandbox
from cortexfs.sandbox.process import Sandbox
from cortexfs.tools.protocol import Invocation, Origin, Printed, Result, WorkerInfo, WorkerList


class SessionServers:
    def __init__(
        self, nursery: trio.Nursery, warn: Callable[[str], None], changed: Callable[[], None]
    ) -> None:
        self._nursery = nursery
        self._warn = warn
        self._changed = changed
        self._running: dict[str, ServerSandbox] = {}
        self._stamps: dict[str, object] = {}
        self._bytes: dict[str, int] = {}
        self._seats: set[str] = set()
        self._turn = trio.Lock()

    async def _started(self, beside: Sandbox, path: str) -> ServerSandbox:
        server = definition.load(path)
        wanted = ServerSandbox(beside.instance, server, beside.sandbox_policy, beside.setting)
        name, stamp = server.name, (beside, server, server.stamp(beside.instance))

        def heard(frame: Printed | WorkerList) -> None:
            if isinstance(frame, Printed):
                self._warn(frame.text)
            else:
                self._bytes[name] = sum(worker.bytes for worker in frame.workers)
                self._changed()

        async with self._turn:
            if running := self._running.get(name):
                if self._stamps[name] == stamp and not running.stopping:
                    return running
                await running.stop(f"the MCP server {name} was restarted")
            wanted.on_news, wanted.why = heard, f"the sandbox of the MCP server {name} ended"
            await self._nursery.start(wanted.run, {})
            self._running[name], self._stamps[name] = wanted, stamp
            return wanted

    async def call(self, beside: Sandbox, invocation: Invocation, origin: Origin) -> Result:
        """`beside` is the agent's sandbox, whose pool ranks servers with all other workers."""
        seat = Invocation(invocation.tool, invocation.kind, "", {}, invocation.cwd)
        if (seated := await beside.call(seat, origin)).error:
            return seated
        try:
            sandbox = await self._started(beside, invocation.code)
            if beside.stopping:
                sandbox.request_stop(beside.why)
            return await sandbox.ask(invocation)
        finally:
            self._end_unseated()

    def _end_unseated(self) -> None:
        """One that is in a call ends after it."""
        for name, sandbox in self._running.items():
            if name not in self._seats and not sandbox.busy:
                sandbox.request_stop()

    def seated(self, workers: list[WorkerInfo]) -> list[WorkerInfo]:
        """Take note of the pool's workers. Returns them with each server's memory filled in."""
        names = [one.tool.partition(".")[0] if one.apart else "" for one in workers]
        self._seats = set(names)
        self._end_unseated()
        sizes = (self._bytes.get(name, 0) for name in names)
        return [WorkerInfo(w.tool, w.bytes + size) for w, size in zip(workers, sizes, strict=True)]

    async def stop(self, why: str) -> None:
        """They have the rights of the agent's sandbox, so they end with it."""
        for sandbox in list(self._running.values()):
            await sandbox.stop(why)
