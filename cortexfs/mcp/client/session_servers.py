"""The MCP servers of one session. Each runs in its own sandbox until the worker cache evicts it.

- A session's calls to one server share one process. The process takes one place in the worker
  cache, and pinning any of the server's tools pins it. `tsh loads` shows it under the tool that was
  called last.
- Input is checked against the schema, whose patterns are read as JavaScript's. A result's
  structured content is appended to its text as JSON, unless it only repeats the text.
- PNG, JPEG, GIF and WebP images are passed to the model, up to 8 in a call and up to 3.75 MiB each.
  Audio and other binary content is only mentioned by name.
- A cancellation is passed on to the server, which keeps running. A server that ignores it continues
  the work.
- To stop a server, CortexFS closes its input, sends SIGTERM after two seconds, and kills it after
  one more. One that is in a call is killed at once. An HTTP session is ended with `DELETE`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
import trio

from cortexfs.abi.runtime_status import WorkerStatus
from cortexfs.mcp.client import server_definition
from cortexfs.sandbox.process import Sandbox
from cortexfs.tools.protocol import Invocation, Printed, Result, WorkerList

if TYPE_CHECKING:
    from cortexfs.mcp.client.sandbox import ServerSandbox


def server_key(tool: str) -> str:
    """Return the cache key that all tools of a server share. No tool can have this name."""
    return f"{tool.partition('.')[0]}.*"


class _RunningServer(msgspec.Struct):
    sandbox: "ServerSandbox"
    version: object
    workers: list[WorkerStatus] = []


class SessionServers:
    """Starts a session's MCP servers on demand. Its `SessionSandbox` owns it."""

    def __init__(
        self, nursery: trio.Nursery, warn: Callable[[str], None], changed: Callable[[], None]
    ) -> None:
        """`changed` is called whenever the result of `workers` changes."""
        self._nursery = nursery
        self._warn = warn
        self._changed = changed
        self._running: dict[str, _RunningServer] = {}
        self._lock = trio.Lock()

    async def _started(self, agent: Sandbox, invocation: Invocation) -> "ServerSandbox":
        from cortexfs.mcp.client.sandbox import ServerSandbox  # A wake should not wait for it.

        server, key = server_definition.load(invocation.code), server_key(invocation.tool)
        sandbox = ServerSandbox(agent.instance, server, agent.policy, agent.environment)
        wanted = _RunningServer(sandbox, (agent, server, server.stamp(agent.instance)))

        def on_report(frame: Printed | WorkerList) -> None:
            if isinstance(frame, Printed):
                self._warn(frame.text)
            else:
                wanted.workers = frame.workers
                self._changed()

        async with self._lock:
            if running := self._running.get(key):
                if running.version == wanted.version and not running.sandbox.stopping:
                    return running.sandbox
                await running.sandbox.stop(f"the MCP server {server.name} was restarted")
            sandbox.on_report, sandbox.on_note = on_report, agent.on_note
            await self._nursery.start(sandbox.run, {})
            self._running[key] = wanted
            return sandbox

    async def call(self, agent: Sandbox, invocation: Invocation) -> Result:
        """Run one call. `agent` is the agent's sandbox, whose policy bounds the server's."""
        sandbox = await self._started(agent, invocation)
        if agent.stopping:
            sandbox.request_stop(agent.stop_reason)
        return await sandbox.ask(invocation)

    def evict(self, key: str) -> None:
        """Stop a server, unless it is in a call. The cache evicts it again after that call."""
        if (running := self._running.get(key)) and not running.sandbox.busy:
            running.sandbox.request_stop()
            self._changed()

    def workers(self) -> list[WorkerStatus]:
        """Return the memory of each running server, under the tool that was called last."""
        alive = (server for server in self._running.values() if not server.sandbox.stopping)
        return [worker for server in alive for worker in server.workers]

    async def stop(self, why: str) -> None:
        """Stop them all. They have the rights of the agent's sandbox, so they end with it."""
        for running in self._running.values():
            running.sandbox.request_stop(why)
        for running in list(self._running.values()):
            await running.sandbox.stop(why)
        self._changed()
