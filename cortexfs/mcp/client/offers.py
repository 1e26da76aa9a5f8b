"""List what a server offers, and wrap its resources and prompts as tools.

As tools they need no mechanism of their own: policy, approval and `tsh` cover them.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from mcp import Client, MCPError

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.mcp.client.connection import as_json

_MAX_ITEMS = 1000

Json = dict[str, Any]


async def _all(list_page: Callable[..., Awaitable[Any]], field: str) -> list[Json]:
    items: list[Json] = []
    cursor = None
    for _ in range(_MAX_ITEMS):
        page = await list_page(cursor=cursor)
        items += map(as_json, getattr(page, field))
        if len(items) > _MAX_ITEMS:
            break
        if not (cursor := page.next_cursor):
            return items
    raise CtxError("EMSGSIZE", f"the server lists more than {_MAX_ITEMS} {field} or pages")


def _listing(items: list[Json], fields: tuple[str, ...], cursor: str | None) -> Json:
    lines = [frames.dumps({key: item[key] for key in fields if key in item}) for item in items]
    if cursor:
        lines.append(f"[there are more; call again with {frames.dumps({'cursor': cursor})}]")
    return {"content": [{"type": "text", "text": "\n".join(lines) or "there are none"}]}


async def _list_resources(client: Client, given: Json) -> Json:
    page = await client.list_resources(cursor=given.get("cursor"))
    items = list(map(as_json, page.resources))
    if not page.next_cursor:
        with suppress(MCPError):  # Templates are optional.
            items += await _all(client.list_resource_templates, "resource_templates")
    fields = ("uri", "uriTemplate", "name", "description", "mimeType")
    return _listing(items, fields, page.next_cursor)


async def _read_resource(client: Client, given: Json) -> Json:
    parts = as_json(await client.read_resource(given["uri"]))["contents"]
    if len(parts) == 1 and "text" in parts[0]:
        return {"content": [{"type": "text", "text": parts[0]["text"]}]}
    return {"content": [{"type": "resource", "resource": part} for part in parts]}


async def _list_prompts(client: Client, given: Json) -> Json:
    page = await client.list_prompts(cursor=given.get("cursor"))
    fields = ("name", "description", "arguments")
    return _listing(list(map(as_json, page.prompts)), fields, page.next_cursor)


async def _get_prompt(client: Client, given: Json) -> Json:
    pairs = given.get("arguments", {}).items()
    arguments = {key: item if isinstance(item, str) else frames.dumps(item) for key, item in pairs}
    messages = as_json(await client.get_prompt(given["name"], arguments))["messages"]
    has_roles = any(message["role"] != "user" for message in messages)
    blocks = []
    for message in messages:
        if has_roles:
            blocks.append({"type": "text", "text": f"[{message['role']}]"})
        blocks.append(message["content"])
    return {"content": blocks}


class _Wrapper(NamedTuple):
    capability: str
    call: Callable[[Client, Json], Awaitable[Json]]
    description: str
    fields: dict[str, Json]
    required: tuple[str, ...] = ()


_CURSOR = {"cursor": {"type": "string", "description": "From the page before."}}
_URI = {"uri": {"type": "string", "description": "A listed URI, or a template filled in."}}
_PROMPT = {"name": {"type": "string"}, "arguments": {"type": "object"}}

WRAPPERS = {
    "list_resources": _Wrapper(
        "resources", _list_resources, "List the server's resources and URI templates.", _CURSOR
    ),
    "read_resource": _Wrapper(
        "resources", _read_resource, "Read one of the server's resources.", _URI, ("uri",)
    ),
    "list_prompts": _Wrapper(
        "prompts", _list_prompts, "List the server's prompts and their arguments.", _CURSOR
    ),
    "get_prompt": _Wrapper(
        "prompts", _get_prompt, "Return the text of a prompt of the server.", _PROMPT, ("name",)
    ),
}


async def _has_any(client: Client, capability: str) -> bool:
    """Whether it has resources, or prompts. Some SDKs declare both for every server."""
    if getattr(client.server_capabilities, capability) is None:
        return False
    with suppress(MCPError):
        if capability == "prompts":
            return bool((await client.list_prompts()).prompts)
        if (await client.list_resources()).resources:
            return True
        return bool((await client.list_resource_templates()).resource_templates)
    return False


async def describe(client: Client) -> Json:
    """Return the server's tools and instructions, and which of those tools are our wrappers."""
    has = {kind for kind in ("resources", "prompts") if await _has_any(client, kind)}
    has_tools = client.server_capabilities.tools is not None or not has
    tools = await _all(client.list_tools, "tools") if has_tools else []
    taken = {tool["name"] for tool in tools}
    wrappers = [name for name, w in WRAPPERS.items() if w.capability in has and name not in taken]
    for name in wrappers:
        wrapper = WRAPPERS[name]
        schema = {"type": "object", "properties": wrapper.fields, "required": [*wrapper.required]}
        tools.append({"name": name, "description": wrapper.description, "inputSchema": schema})
    return {"tools": tools, "wrappers": wrappers, "instructions": client.instructions or ""}
