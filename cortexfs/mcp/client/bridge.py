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
from cortexfs.host import linux
from cortexfs.mcp.client import definition
from cortexfs.mcp.client.connection import ServerConnection, plain
from cortexfs.mcp.client.results import as_result
from cortexfs.tools import executable, protocol
from cortexfs.tools.protocol import Finished, Invocation, Printed, Result, WorkerInfo
from cortexfs.tools.workers.runtime_link import RuntimeLink, serve

_MAX_TOOLS = 1000


async def _all_tools(client: Client) -> list[dict[str, Any]]:
    tools: list[dict[str, Any]] = []
    cursor = None
    for _ in range(_MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        tools += map(plain, page.tools)
        if len(tools) > _MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return tools
    raise CtxError("EMSGSIZE", f"the server lists more than {_MAX_TOOLS} tools or pages")


class Bridge:
    def __init__(self, outbox: RuntimeLink, nursery: trio.Nursery) -> None:
        keys: dict[str, str] = {}
        with suppress(FileNotFoundError), open(definition.KEYS, "rb") as file:
            keys = json.load(file)
        self._server = definition.load(definition.DEFINITION)
        self._put = outbox.put
        self._nursery = nursery
        self._link = ServerConnection(self._server, keys, nursery, self._warn)
        self._calls: dict[int, trio.CancelScope] = {}

    def _warn(self, text: str) -> None:
        self._put(Printed(text, "worker"))

    def take(self, frame: protocol.ToCtxterm) -> None:
        if isinstance(frame, protocol.Invoke):
            self._calls[frame.id] = trio.CancelScope()
            self._nursery.start_soon(self._run, frame)
        elif isinstance(frame, protocol.Abort) and frame.id in self._calls:
            self._calls[frame.id].cancel()

    async def _perform(self, invocation: Invocation) -> Result:
        """An invocation that names no tool asks for the list of them."""
        link, seconds = self._link, invocation.timeout or self._server.timeout
        os.chdir(invocation.cwd)  # A server that has yet to start will start here.
        if not invocation.tool:
            return Result("", structured=link.redact(await link.request(_all_tools, seconds)))
        given = executable.checked(invocation.tool, invocation.schema or {}, invocation.input)
        name = invocation.tool.partition(".")[2]
        answer = await link.request(lambda client: client.call_tool(name, given), seconds)
        return as_result(link.redact(plain(answer)))

    async def _run(self, run: protocol.Invoke) -> None:
        result = Result("cancelled", "ECANCELED")
        try:
            with self._calls[run.id]:
                result = await self._perform(run.invocation)
        except Exception as error:
            failure = explain(error)
            result = Result.of(CtxError(failure.code, self._link.redact(str(failure))))
        del self._calls[run.id]
        size = linux.tree_bytes(os.getpid())
        self._put(protocol.WorkerList([WorkerInfo(self._server.name, size)]))
        self._put(Finished(run.id, result))


def main() -> None:
    linux.keep_memory_private()
    linux.adopt_orphans()
    link = socket.socket(fileno=os.dup(0))
    # Our stderr leads to the instance's log, and the SDK would quote the server there.
    logging.disable()
    for fd in (0, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    trio.run(serve, link, lambda outbox, nursery: Bridge(outbox, nursery).take)
