"""Ask an MCP server for its tools, and validate each. Nothing that the server says is trusted."""

import json
import re
from typing import Any, NamedTuple

import msgspec

from cortexfs.abi import frames, schemas
from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import CtxError, invalid, received_code
from cortexfs.abi.limits import KIB
from cortexfs.abi.names import is_name
from cortexfs.mcp.client.sandbox import UNFETCHED, ServerSandbox, running, user_policy, with_network
from cortexfs.mcp.client.server_definition import ServerDefinition
from cortexfs.mcp.client.tool_results import strings_in
from cortexfs.sandbox.spec import SessionEnvironment
from cortexfs.service.instance import Instance
from cortexfs.tools.protocol import Invocation, Printed, Result

_MAX_DESCRIPTION = 16 * KIB
_MAX_SCHEMA = 128 * KIB
_FETCH_SECONDS = 300
# Characters that a model reads but the user cannot see: controls, overrides and tag characters.
_HIDDEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e01ef]"
)


class DiscoveredTool(NamedTuple):
    """A tool that passed validation. Its name starts with the server's."""

    name: str
    description: str
    schema: str


class ServerOffer(msgspec.Struct):
    """What the bridge reports of a server. It has yet to be checked."""

    tools: list[dict[str, Any]]
    wrappers: list[str]
    instructions: str


def _check_visible(text: str) -> None:
    if hidden := _HIDDEN.search(text):
        raise invalid(f"its text holds the hidden character U+{ord(hidden[0]):04X}")


def check_instructions(text: str) -> str:
    if len(text) > _MAX_DESCRIPTION:
        raise invalid(f"its text is longer than the limit of {_MAX_DESCRIPTION // KIB} KiB")
    _check_visible(text)
    return text.strip()


def check_tool(server: str, listed: dict[str, Any]) -> DiscoveredTool:
    """Validate one entry of a server's tool list, and raise if it is not safe to install."""
    name, description = f"{server}.{listed['name']}", listed.get("description") or ""
    if not listed["name"] or not is_name(name):
        raise invalid("its name must be of letters, digits and . _ + -, and at most 64 in all")
    schema = json.dumps(listed["inputSchema"], indent=2, ensure_ascii=False)
    if len(description) > _MAX_DESCRIPTION or len(schema) > _MAX_SCHEMA:
        limits = f"{_MAX_DESCRIPTION // KIB} and {_MAX_SCHEMA // KIB} KiB"
        raise invalid(f"its description or schema is longer than the limits of {limits}")
    for text in (description, schema, *strings_in(listed["inputSchema"])):
        _check_visible(text)
    if (listed.get("execution") or {}).get("taskSupport") == "required":
        raise invalid("it runs only as an MCP task, and CortexFS starts none")
    schemas.validator(ToolFile.schema.parse(schema))
    return DiscoveredTool(name, re.sub(r"\r\n?", "\n", description).strip(), schema)


async def _request_tools(sandbox: ServerSandbox, seconds: float, warnings: list[str]) -> Result:
    def collect_warning(frame: object) -> None:
        if isinstance(frame, Printed):
            warnings.append(frame.text)

    sandbox.on_report = collect_warning
    async with running(sandbox):
        return await sandbox.ask(Invocation("", "mcp", "", {}, "", timeout=seconds))


async def list_tools(
    instance: Instance,
    server: ServerDefinition,
    private: str,
    environment: SessionEnvironment,
    warnings: list[str],
) -> ServerOffer:
    """Run the server once, and return what it offers.

    It sees the project read-only, and `private` is its own folder. A server that must download its
    package, but may not use the network, is first run once with the network.
    """
    fetched, sandbox_policy = Result(""), user_policy("read")
    if server.fetches and not server.network:
        bare = with_network(server, environment.workspace)
        online = ServerSandbox(instance, bare, sandbox_policy, environment, private)
        # This run may download the package and still fail, since it has no key and no files.
        fetched = await _request_tools(online, _FETCH_SECONDS, [])
    sandbox = ServerSandbox(instance, server, sandbox_policy, environment, private)
    seconds = _FETCH_SECONDS if server.fetches and server.network else server.timeout
    result = await _request_tools(sandbox, seconds, warnings)
    if result.error:
        unfetched = fetched.error and UNFETCHED.search(result.content)
        raise CtxError(received_code(result.error), (fetched if unfetched else result).content)
    return frames.convert(result.structured, ServerOffer, "the list of tools")
