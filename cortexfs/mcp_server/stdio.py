"""Serve a set of our tools over MCP, on standard input and output."""

import base64
import os
import re
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol
from urllib.parse import unquote

import trio
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from cortexfs import __version__
from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.limits import KIB
from cortexfs.abi.names import name_from
from cortexfs.mcp_server.project_tools import ProjectTools
from cortexfs.service.rpc_lines import Refusal, RpcLines
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.protocol import Result

_MAP, _OUTLINE = "cortexfs://map", "cortexfs://outline/"
_INSTRUCTIONS = (
    "Memory that the user shares among coding agents. Search it before you decide something, add"
    " what later sessions will need, and write a handoff when you stop part way."
)


class ToolSource(Protocol):
    """Where a server's tools come from, and who runs them."""

    def tools(self) -> list[ToolObject]: ...

    def addendum(self, tool: str) -> str: ...

    async def call(self, tool: ToolObject, arguments: dict[str, Any]) -> Result: ...


def _by_name(tools: list[ToolObject]) -> dict[str, ToolObject]:
    """Map MCP names to tools.

    Many providers allow no dot in a name, so dots become underscores. If two names then collide,
    the tool whose name needed no change keeps it.
    """
    named: dict[str, ToolObject] = {}
    for tool in sorted(tools, key=lambda tool: bool(re.search("[.+]", tool.name))):
        named[name_from(re.sub("[.+]", "_", tool.name), set(named))] = tool
    return named


def _to_mcp_result(result: Result) -> types.CallToolResult:
    blocks: list[types.ContentBlock] = [types.TextContent(text=result.content)]
    for image in result.images:
        data = base64.b64encode(image.data).decode()
        blocks.append(types.ImageContent(data=data, mime_type=image.media_type))
    answer = types.CallToolResult(content=blocks, is_error=bool(result.error))
    if isinstance(result.structured, dict):
        answer.structured_content = result.structured
    return answer


class _ToolHandlers:
    """Handles the MCP requests that list and call tools."""

    def __init__(self, source: ToolSource, ensure_up: Callable[[], object]) -> None:
        self._source = source
        self.ensure_up = ensure_up

    async def list(self, context: Any, params: Any) -> types.ListToolsResult:
        def described(name: str, tool: ToolObject) -> types.Tool:
            texts = (tool.read(ToolFile.description), self._source.addendum(tool.name))
            return types.Tool(
                name=name,
                description="\n\n".join(filter(None, texts)),
                input_schema={"type": "object"} | tool.read(ToolFile.schema),
                annotations=types.ToolAnnotations(read_only_hint=tool.has("readonly")),
            )

        try:
            self.ensure_up()
            tools = _by_name(self._source.tools())
            return types.ListToolsResult(tools=[described(*pair) for pair in tools.items()])
        except (CtxError, OSError) as error:
            raise MCPError(types.INTERNAL_ERROR, str(explain(error))) from None

    async def result(self, name: str, arguments: dict[str, Any]) -> Result:
        try:
            self.ensure_up()
            tools = _by_name(self._source.tools())
            if name not in tools:
                remedy = f"the tools are: {', '.join(tools) or 'none'}"
                raise CtxError("ENOENT", f"there is no tool {name[:80]!r} for you", remedy)
            return await self._source.call(tools[name], arguments)
        except Exception as error:
            return Result.of(explain(error))

    async def call(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        return _to_mcp_result(await self.result(params.name, params.arguments or {}))


def _prompts_and_resources(project: ProjectTools, tools: _ToolHandlers) -> dict[str, Any]:
    async def list_prompts(context: Any, params: Any) -> types.ListPromptsResult:
        task = types.PromptArgument(name="task", description="What you are about to do.")
        summary = "The open handoff, preferences, lessons and related notes."
        brief = types.Prompt(name="brief", description=summary, arguments=[task])
        return types.ListPromptsResult(prompts=[brief])

    async def get_prompt(context: Any, params: types.GetPromptRequestParams) -> Any:
        if params.name != "brief":
            raise MCPError(types.INVALID_PARAMS, "the only prompt is brief")
        task = (params.arguments or {}).get("task", "")
        try:
            tools.ensure_up()
            text = await trio.to_thread.run_sync(project.context.brief, task)
        except (CtxError, OSError) as error:
            raise MCPError(types.INTERNAL_ERROR, str(explain(error))) from None
        content = types.TextContent(text=text or "Memory holds nothing for this project yet.")
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=content)])

    async def list_resources(context: Any, params: Any) -> types.ListResourcesResult:
        summary = "The project's files and most used symbols."
        resource = types.Resource(name="map", uri=_MAP, description=summary, mime_type="text/plain")
        return types.ListResourcesResult(resources=[resource])

    async def list_templates(context: Any, params: Any) -> types.ListResourceTemplatesResult:
        resource = types.ResourceTemplate(
            name="outline",
            uri_template=f"{_OUTLINE}{{+path}}",
            description="A file's imports, signatures and line ranges.",
            mime_type="text/plain",
        )
        return types.ListResourceTemplatesResult(resource_templates=[resource])

    async def read_resource(context: Any, params: types.ReadResourceRequestParams) -> Any:
        uri = str(params.uri)
        if uri == _MAP:
            result = await tools.result("fs_map", {})
        elif uri.startswith(_OUTLINE):
            result = await tools.result("fs_outline", {"path": unquote(uri.removeprefix(_OUTLINE))})
        else:
            result = Result(f"the resources are {_MAP} and {_OUTLINE}PATH", "ENOENT")
        if result.error:
            raise MCPError(types.INVALID_PARAMS, result.content)
        text = types.TextResourceContents(uri=uri, text=result.content, mime_type="text/plain")
        return types.ReadResourceResult(contents=[text])

    return {
        "instructions": _INSTRUCTIONS,
        "on_list_prompts": list_prompts,
        "on_get_prompt": get_prompt,
        "on_list_resources": list_resources,
        "on_list_resource_templates": list_templates,
        "on_read_resource": read_resource,
    }


class _CheckedInput:
    """The lines of standard input that are within the limits. It answers the others itself."""

    def __init__(self) -> None:
        self.outgoing: Any = None
        # As the library would, leave nothing of the protocol for a child process to read.
        self._fd = os.dup(0)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)

    async def __aiter__(self) -> AsyncIterator[str]:
        lines = RpcLines()
        while True:
            data = await trio.to_thread.run_sync(
                os.read, self._fd, 256 * KIB, abandon_on_cancel=True
            )
            for line in lines.feed(data):
                if isinstance(line, Refusal):
                    reply = types.JSONRPCError.model_validate(line.reply())
                    await self.outgoing.send(SessionMessage(reply))
                else:
                    yield line.decode(errors="replace")
            if not data:
                return


async def serve(
    make_source: Callable[[trio.Nursery], ToolSource],
    ensure_up: Callable[[], object],
) -> None:
    """Serve until standard input ends. `ensure_up` restarts the instance if it has stopped."""
    async with trio.open_nursery() as nursery:
        tools = _ToolHandlers(source := make_source(nursery), ensure_up)
        more = _prompts_and_resources(source, tools) if isinstance(source, ProjectTools) else {}
        server: Server[Any] = Server(
            "cortexfs",
            version=__version__,
            on_list_tools=tools.list,
            on_call_tool=tools.call,
            **more,
        )
        stdin: Any = _CheckedInput()  # The library only iterates over it.
        async with stdio_server(stdin) as (incoming, outgoing):
            stdin.outgoing = outgoing
            await server.run(incoming, outgoing, server.create_initialization_options())
        nursery.cancel_scope.cancel()
