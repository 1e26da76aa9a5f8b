"""The MCP server that gives our tools to a coding agent under `ctx run`. It runs in the sandbox.

With `--server NAME` it stands for that MCP server of the user's, whose keys stay with the bridge.
It has no rights of its own: each call goes to the runtime, as one of `tsh` does.
"""

import os
import sys

import trio

from cortexfs.abi import frames
from cortexfs.mcp_server import stdio
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.tools import catalog
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.protocol import CHANNEL, MEMORY_TOOLS, Result, SandboxToolRequest


class _ServerTool(ToolObject):
    """A tool under the name that its server gave it, by which the user's permissions know it."""

    @property
    def name(self) -> str:
        return os.path.basename(self.path).removeprefix(f"{sys.argv[2]}.")


class SandboxTools:
    """Offers the memory tools and those that its arguments name, if the sandbox's /ctx has them."""

    def tools(self) -> list[ToolObject]:
        if sys.argv[1:2] == ["--server"]:
            paths = (f"/ctx/tool/{name}" for name in sys.argv[3:])
            return [tool for path in paths if (tool := _ServerTool("tool", path)).exists()]
        names = (*MEMORY_TOOLS, *sys.argv[1:])
        return list(filter(None, (catalog.find(["/ctx/tool"], name) for name in names)))

    def addendum(self, tool: str) -> str:
        return ""

    async def call(self, tool: ToolObject, arguments: dict[str, object]) -> Result:
        stream = await JsonLineStream.connect(CHANNEL)
        try:
            await stream.send(SandboxToolRequest(os.path.basename(tool.path), arguments))
            answer = frames.parse(await stream.line() or b"", "the runtime's answer")
            return frames.convert(answer, Result, "the runtime's answer")
        finally:
            await stream.aclose()


def main() -> None:
    trio.run(stdio.serve, lambda nursery: SandboxTools(), lambda: None)
