"""Asking a server for its tools, and judging each. Nothing that it says is trusted."""

import json
import re
from typing import Any, NamedTuple

from cortexfs.abi import frames, schemas
from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import CtxError, invalid, received_code
from cortexfs.abi.limits import KIB
from cortexfs.abi.names import is_name
from cortexfs.mcp.client.definition import ServerDefinition
from cortexfs.mcp.client.results import strings_in
from cortexfs.mcp.client.sandbox import UNFETCHED, ServerSandbox, running, user_policy, with_network
from cortexfs.sandbox.spec import SessionEnvironment
from cortexfs.service.instance import Instance
from cortexfs.tools.protocol import Invocation, Printed, Result

_DESCRIPTION = 16 * KIB
_SCHEMA = 128 * KIB
_FETCH_SECONDS = 300
# What a model would read and a person would not see: controls, overrides and tag characters.
_HIDDEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e01ef]"
)


class DiscoveredTool(NamedTuple):
    name: str
    description: str
    schema: str


def judge(server: str, listed: dict[str, Any]) -> DiscoveredTool:
    name, description = f"{server}.{listed['name']}", listed.get("description") or ""
    if not listed["name"] or not is_name(name):
        raise invalid("its name must be of letters, digits and . _ + -, and at most 64 in all")
    schema = json.dumps(listed["inputSchema"], indent=2, ensure_ascii=False)
    if len(description) > _DESCRIPTION or len(schema) > _SCHEMA:
        limits = f"{_DESCRIPTION // KIB} and {_SCHEMA // KIB} KiB"
        raise invalid(f"its description or schema is longer than the limits of {limits}")
    for text in (description, schema, *strings_in(listed["inputSchema"])):
        if hidden := _HIDDEN.search(text):
            raise invalid(f"its text holds the hidden character U+{ord(hidden[0]):04X}")
    schemas.validator(ToolFile.schema.parse(schema))
    return DiscoveredTool(name, re.sub(r"\r\n?", "\n", description).strip(), schema)


async def _ask(sandbox: ServerSandbox, seconds: float, warnings: list[str]) -> Result:
    def heard(frame: object) -> None:
        if isinstance(frame, Printed):
            warnings.append(frame.text)

    sandbox.on_news = heard
    sandbox.why = f"the sandbox of the MCP server {sandbox.server.name} ended"
    async with running(sandbox):
        return await sandbox.ask(Invocation("", "mcp", "", {}, "", timeout=seconds))


async def listing(
    instance: Instance,
    server: ServerDefinition,
    private: str,
    setting: SessionEnvironment,
    warnings: list[str],
) -> list[dict[str, Any]]:
    """Run it once, with the project read-only and `private` as its folder."""
    fetched, sandbox_policy = Result(""), user_policy("read")
    if server.fetches and not server.network:
        bare = with_network(server, setting.workspace)
        online = ServerSandbox(instance, bare, sandbox_policy, setting, private)
        # It may well fail for want of its key or its files, with the package fetched.
        fetched = await _ask(online, _FETCH_SECONDS, [])
    sandbox = ServerSandbox(instance, server, sandbox_policy, setting, private)
    seconds = _FETCH_SECONDS if server.fetches and server.network else server.timeout
    result = await _ask(sandbox, seconds, warnings)
    if result.error:
        unfetched = fetched.error and UNFETCHED.search(result.content)
        raise CtxError(received_code(result.error), (fetched if unfetched else result).content)
    return frames.convert(result.structured, list[dict[str, Any]], "the list of tools")
