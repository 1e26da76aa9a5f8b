"""Read each kind of tool call of the Responses API as the call of a function.

The driver reads replies with this, and the HTTP front a client's history, so both agree on names.
"""

from typing import Any, NamedTuple

from cortexfs.abi import frames
from cortexfs.models.drivers.base import Json

# For each tool that the API defines and the client runs, the field with a call's arguments.
ARGUMENT_FIELDS = {
    "tool_search": "arguments",
    "local_shell": "action",
    "shell": "action",
    "apply_patch": "operation",
    "computer": "action",
}
_DEFAULT_NAMESPACE = "functions"
# What the provider's own calls were asked to do, as opposed to what they returned.
_PROVIDER_ARGUMENTS = ("action", "arguments", "code", "queries", "revised_prompt", "name")


class FunctionForm(NamedTuple):
    """A call's name, and its arguments as JSON text."""

    name: str
    arguments: str


def qualified(namespace: Any, name: str) -> str:
    if not namespace or namespace == _DEFAULT_NAMESPACE:
        return name
    return f"{str(namespace).removesuffix('__')}__{name}"


def client_call(item: Json) -> FunctionForm | None:
    """Return the call in an item, if it is one that the client answers."""
    kind = str(item.get("type"))
    if kind in ("function_call", "custom_tool_call"):
        given = item.get("arguments") or ""
        if kind == "custom_tool_call":
            given = {"input": item.get("input") or ""}
        name = qualified(item.get("namespace"), str(item.get("name")))
        return FunctionForm(name, given if isinstance(given, str) else frames.dumps(given))
    tool = kind.removesuffix("_call")
    if tool == kind or tool not in ARGUMENT_FIELDS or not item.get("call_id"):
        return None
    environment = item.get("environment")
    is_hosted = isinstance(environment, dict) and environment.get("type") != "local"
    if is_hosted or item.get("execution") == "server":
        return None
    given = item.get(ARGUMENT_FIELDS[tool]) or {"actions": item.get("actions")}
    return FunctionForm(tool, given if isinstance(given, str) else frames.dumps(given))


def provider_call(item: Json) -> FunctionForm | None:
    """Return the call in an item, if it is one that the provider has run, such as a search."""
    if not item["type"].endswith("_call") or client_call(item):
        return None
    arguments = {key: item[key] for key in _PROVIDER_ARGUMENTS if item.get(key)}
    return FunctionForm(item["type"].removesuffix("_call"), frames.dumps(arguments))
