"""Take out of a request whatever would make the provider reach another host.

For a sandbox without a network, a web search or an image's URL is a way out. Tools are kept by a
list of those that the client runs, so that a kind that a vendor adds later is dropped.

An image or file that the provider would download is refused in the last message, and replaced by a
note in earlier ones.
"""

import re
from typing import Any

from cortexfs.abi.errors import CtxError
from cortexfs.http_api.formats.base import Json

_CLIENT_TOOLS = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer(_use_preview)?|tool_search"
    r"|(bash|text_editor|computer|memory|tool_search_tool_[a-z0-9]+)(_\d{8})?"
)
# These switch on a search, name a server or a container, or refer to stored tools.
_FIELDS = (
    "web_search_options",
    "search_parameters",
    "enable_search",
    "plugins",
    "mcp_servers",
    "container",
    "prompt",
)
_URL_KEYS = ("source", "image_url", "file_url", "video_url", "audio_url", "file_data")
# A tool call's arguments and a tool's schema are the client's own data.
_DATA_KEYS = ("arguments", "parameters", "input_schema", "action", "citations", "annotations")
# Elsewhere there may be a name or bare base64, neither of which has a colon.
_URL_SIGN = re.compile(r":|\A\W*//")
_LEFT_OUT = "[A file is left out, since this sandbox has no network to download it.]"


def _runs_in_client(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return False
    if tool.get("type") is None:  # Only Anthropic's own functions need no type.
        return "input_schema" in tool
    if tool["type"] == "shell":
        return tool.get("environment") == {"type": "local"}
    return bool(_CLIENT_TOOLS.fullmatch(str(tool["type"])))


def _remote_url(key: str, value: Any) -> str:
    """Return the address in a field, unless it holds the content itself.

    Providers differ in what they take for a URL, so in a field for one only `data:` is safe.
    """
    url = value.get("url") if isinstance(value, dict) else value
    if not isinstance(url, str) or url.startswith("data:"):
        return ""
    is_address = key.endswith("_url") or isinstance(value, dict)
    return url if is_address or _URL_SIGN.search(url) else ""


def _replace_downloads(value: Any) -> None:
    """Put a line of text in the place of each image or file that is given by its address."""
    if isinstance(value, dict):
        for key in ("content", "output"):
            _replace_downloads(value.get(key))
    elif isinstance(value, list):
        for index, part in enumerate(value):
            is_file = isinstance(part, dict) and part.get("type") != "search_result"
            if is_file and any(_remote_url(k, part.get(k)) for k in _URL_KEYS):
                kind = "input_text" if str(part.get("type")).startswith("input_") else "text"
                value[index] = {"type": kind, "text": _LEFT_OUT}
            else:
                _replace_downloads(part)


def _clean(value: Any) -> None:
    """Drop tools at any depth, since a message can add some. Refuse a URL to download."""
    if isinstance(value, list):
        for item in value:
            _clean(item)
    elif isinstance(value, dict):
        kind = str(value.get("type"))
        if isinstance(value.get("tools"), list):
            value["tools"] = list(filter(_runs_in_client, value["tools"]))
        if kind == "tool_definition" and not _runs_in_client(value.get("definition")):
            raise _refusal("a message adds a tool that the provider would run")
        for key, inner in value.items():
            # The source of a search result is only a label.
            is_label = (kind, key) == ("search_result", "source") and isinstance(inner, str)
            if key in _URL_KEYS and not is_label and (url := _remote_url(key, inner)):
                raise _refusal(f"the provider would download {url[:80]!r}")
            if key not in _DATA_KEYS and not (key == "input" and kind.endswith("tool_use")):
                _clean(inner)


def _refusal(cause: str) -> CtxError:
    remedy = "send the content itself, or allow network:default connect"
    return CtxError("EACCES", f"{cause}, and this sandbox has no network", remedy)


def remove(body: Json) -> None:
    """Change a request of any format in place. Raises for what cannot simply be left out."""
    for key in _FIELDS:
        body.pop(key, None)
    # Only the last message is refused for an address, or every later request would be too.
    for key in ("messages", "input"):
        if isinstance(history := body.get(key), list):
            for message in history[:-1]:
                _replace_downloads(message)
    declared = body.get("tools")
    # Each part is cleaned alone, so that no field of the body can mark the rest as data.
    _clean(parts := {"tools": declared})
    _clean([body.get(key) for key in ("messages", "input", "system", "instructions")])
    kept = parts["tools"] if isinstance(declared, list) else []
    if kept != (declared or []):
        # A choice may name what was dropped, and providers refuse one without tools.
        if not kept or isinstance(body.get("tool_choice"), dict):
            body.pop("tool_choice", None)
        body["tools"] = kept
        if not kept:
            del body["tools"]
            body.pop("parallel_tool_calls", None)
