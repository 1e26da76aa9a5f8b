"""Import MCP servers from other programs' configuration files, such as .mcp.json.

`--from` reads the fields `command`, `args`, `cwd`, `env`, `url` and `headers`, and reports the
settings that stay readable. From the user's environment, it fills in `${NAME}`, `${NAME:-DEFAULT}`,
`${env:NAME}`, `{env:NAME}`, and `$NAME` as the last word of a setting. It asks the user for the
values of `${input:NAME}` and `{file:PATH}`, and stores them as keys. It does not read an `envFile`.
The list may hold up to 256 MiB. Of `~/.claude.json`, it reads the user's own servers and those of
the project that the user is in.
"""

import os
import re
from pathlib import Path
from typing import Any

import msgspec

from cortexfs.abi import frames, jsonc, text
from cortexfs.abi.errors import invalid
from cortexfs.abi.limits import MIB, read_within
from cortexfs.abi.names import name_from
from cortexfs.mcp.client.server_definition import ServerDefinition
from cortexfs.mcp.install import secret_detection
from cortexfs.mcp.install.server_draft import ServerDraft, check_key, key_name
from cortexfs.sandbox.spec import WORKSPACE
from cortexfs.service.instance import user_home

# A coding agent may store its whole history in the same file.
_MAX_BYTES = 256 * MIB
# The ways in which coding agents write a variable: ${NAME}, ${env:NAME}, {env:NAME}, ${NAME:-X}.
_VARIABLE = re.compile(r"(?:\$\{(?:env:)?|\{env:)([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
# $NAME counts only as a value's last word. Elsewhere a $ may belong to a password or a shell.
_BARE = re.compile(r"(?<!\S)\$([A-Z_][A-Z0-9_]*)\Z")
# Placeholders that the coding agent fills in by asking the user, or by reading a file.
_PLACEHOLDER = re.compile(r"\$\{input:([^}]+)\}|\{file:(?:[^}]*/)?([^}]+)\}")


class _ListedServer(msgspec.Struct, rename="camel"):
    type: str = ""
    command: str | list[str] = []
    args: list[str | int | float] = []
    cwd: str = ""
    env: dict[str, str | int | float | bool | None] = {}
    environment: dict[str, str] = {}
    env_file: str = ""
    headers: dict[str, str] = {}
    url: str = ""
    http_url: str = ""
    server_url: str = ""


def _of_this_project(found: dict[str, Any]) -> dict[str, Any]:
    """Return the servers that ~/.claude.json keeps for the nearest project around this folder."""
    projects = found.get("projects")
    here = Path.cwd()
    if isinstance(projects, dict):
        for folder in map(str, (here, *here.parents)):
            match found["projects"].get(folder):
                case {"mcpServers": dict(servers)} if servers:
                    return servers
    return {}


def entries(path: str) -> dict[str, Any]:
    """Return the enabled servers in a configuration file, keyed by names that are valid here."""
    with open(path, "rb") as file:
        data = read_within(file.read, _MAX_BYTES, path)
    if text.encoding_warning(data, path):  # A command or a key would be stored with U+FFFD in it.
        raise invalid(f"{path} is not UTF-8", text.CONVERT)
    found = jsonc.loads(text.decode(data), path)
    lists = (found.get(key) for key in ("mcpServers", "servers", "mcp"))
    servers = next((value for value in lists if isinstance(value, dict) and value), {})
    servers = (servers["servers"] if _is_nested(servers) else servers) | _of_this_project(found)
    named: dict[str, Any] = {}
    for name, entry in servers.items():
        off = isinstance(entry, dict) and (entry.get("disabled") or entry.get("enabled") is False)
        if name != "cortexfs" and not off:
            named[name_from(name.replace(".", "-")[:30], set(named))] = entry
    if not named:
        projects = found["projects"] if isinstance(found.get("projects"), dict) else {}
        others = [k for k, v in projects.items() if isinstance(v, dict) and v.get("mcpServers")]
        remedy = f"run this in a project that has some: {text.one_line(', '.join(others), 400)}"
        remedy = remedy if others else 'they belong under "mcpServers"'
        raise invalid(f"{path} lists no server to add", remedy)
    return named


def _is_nested(servers: dict[str, Any]) -> bool:
    inner = servers.get("servers")
    return isinstance(inner, dict) and all(isinstance(entry, dict) for entry in inner.values())


def draft_of(name: str, value: Any) -> ServerDraft:
    """Convert one server's entry to a draft. Variables are expanded, except secret ones."""
    draft = ServerDraft(server := ServerDefinition(name))
    known = {"workspaceFolder": WORKSPACE, "userHome": user_home()}

    def expanded(match: re.Match[str]) -> str:
        variable, default = match.groups()
        if variable in known:
            return known[variable]
        actual = os.environ.get(variable) or default
        if actual is None and not secret_detection.by_name(variable) and variable not in os.environ:
            raise invalid(f"it needs the variable {variable}", "export it, and add it again")
        # The host cannot be a key. A secret elsewhere in the URL is extracted later.
        is_address = actual and match.string == url and "://" not in url[: match.start()]
        if actual == "" or is_address or not secret_detection.in_setting(variable, actual or ""):
            return actual or ""
        if actual and not os.environ.get(variable):
            draft.values[variable] = check_key(variable, actual)
        return f"${{{variable}}}"

    def placeholder_as_key(match: re.Match[str]) -> str:
        return f"${{{key_name(match[1] or match[2])}}}"

    def expand(word: Any) -> str:
        word = word if isinstance(word, str) else frames.dumps(word)
        return _PLACEHOLDER.sub(placeholder_as_key, _VARIABLE.sub(expanded, word))

    def settings(given: dict[str, Any]) -> dict[str, str]:
        braced = {k: _BARE.sub(r"${\1}", v) for k, v in given.items() if isinstance(v, str)}
        return {key: expand(item) for key, item in (given | braced).items() if item is not None}

    given = {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value
    entry = frames.convert(given, _ListedServer, "its entry")
    if entry.type == "sse":
        raise invalid("it speaks the older SSE transport", "give its streamable HTTP address")
    command = [entry.command] if isinstance(entry.command, str) else entry.command
    url = entry.url or entry.http_url or entry.server_url
    server.url = expand(url)
    if server.url:
        server.headers = settings(entry.headers)
        return draft
    if not any(command):
        raise invalid("its entry has neither a command nor a url")
    if any(isinstance(word, str) and _PLACEHOLDER.search(word) for word in (*command, *entry.args)):
        cause = "its command has a placeholder that only the coding agent fills in"
        raise invalid(cause, "write the value there")
    server.command = list(map(expand, [*command, *entry.args]))
    server.env, server.cwd = settings(entry.environment | entry.env), expand(entry.cwd)
    if entry.env_file:
        draft.warnings.append(f"{name}'s envFile is not read; name its variables: --key, --env")
    return draft
