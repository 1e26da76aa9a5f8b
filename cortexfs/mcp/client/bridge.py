"""The first process of a server's sandbox. It takes ctxterm's frames, and speaks MCP."""

import json
import logging
import os
import socket
from contextlib import suppress
from typing import Any

import trio
from mcp import Client

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.runtime_status import WorkerStatus
from cortexfs.host import linux
from cortexfs.mcp.client import definition
from cortexfs.mcp.client.connection import ServerConnection, as_json
from cortexfs.mcp.client.results import as_result
from cortexfs.tools import executable, protocol
from cortexfs.tools.protocol import Finished, Invocation, Printed, Result
from cortexfs.tools.workers.runtime_link import RuntimeLink, serve

_MAX_TOOLS = 1000


async def _all_tools(client: Client) -> list[dict[str, Any]]:
    tools: list[dict[str, Any]] = []
    cursor = None
    for _ in range(_MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        tools += map(as_json, page.tools)
        if len(tools) > _MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return tools
    raise CtxError("EMSGSIZE", f"the server lists more than {_MAX_TOOLS} tools or pages")


class Bridge:
    """Turns the runtime's calls into requests to one server. It lives as long as the sandbox."""

    def __init__(self, link: RuntimeLink, nursery: trio.Nursery) -> None:
        keys: dict[str, str] = {}
        with suppress(FileNotFoundError), open(definition.KEYS, "rb") as file:
            keys = json.load(file)
        self._server = definition.load(definition.DEFINITION)
        self._put = link.put
        self._nursery = nursery
        self._connection = ServerConnection(self._server, keys, nursery, self._warn)
        self._calls: dict[int, trio.CancelScope] = {}

    def _warn(self, text: str) -> None:
        self._put(Printed(text, "worker"))

    def handle(self, frame: protocol.ToCtxterm) -> None:
        if isinstance(frame, protocol.Invoke):
            self._calls[frame.id] = trio.CancelScope()
            self._nursery.start_soon(self._run, frame)
        elif isinstance(frame, protocol.Abort) and frame.id in self._calls:
            self._calls[frame.id].cancel()

    async def _perform(self, invocation: Invocation) -> Result:
        """Call a tool, or list the server's tools if the invocation names none."""
        connection, seconds = self._connection, invocation.timeout or self._server.timeout
        os.chdir(invocation.cwd)  # A server that has yet to start will start here.
        if not invocation.tool:
            return Result(
                "", structured=connection.redact(await connection.request(_all_tools, seconds))
            )
        given = executable.check_input(invocation.tool, invocation.schema or {}, invocation.input)
        name = invocation.tool.partition(".")[2]
        answer = await connection.request(lambda client: client.call_tool(name, given), seconds)
        return as_result(connection.redact(as_json(answer)))

    async def _run(self, run: protocol.Invoke) -> None:
        result = Result("cancelled", "ECANCELED")
        try:
            with self._calls[run.id]:
                result = await self._perform(run.invocation)
        except Exception as error:
            failure = explain(error)
            result = Result.of(CtxError(failure.code, self._connection.redact(str(failure))))
        del self._calls[run.id]
        size = linux.tree_bytes(os.getpid())
        self._put(protocol.WorkerList([WorkerStatus(run.invocation.tool, size)]))
        self._put(Finished(run.id, result))


def main() -> None:
    linux.keep_memory_private()
    linux.adopt_orphans()
    runtime = socket.socket(fileno=os.dup(0))
    # Our stderr leads to the instance's log, and the SDK would quote the server there.
    logging.disable()
    for fd in (0, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    trio.run(serve, runtime, lambda link, nursery: Bridge(link, nursery).handle)
