"""Validate a server's settings, and separate its secrets from its definition."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from cortexfs.abi.controls import parse_url
from cortexfs.abi.errors import invalid
from cortexfs.abi.paths import is_plain_path
from cortexfs.mcp.client.server_definition import REFERENCE, ServerDefinition, check_server_name
from cortexfs.mcp.install import secret_detection, server_programs

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HEADER = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def check_key(name: str, value: str) -> str:
    if not value or not value.isprintable() or len(value) > 16384:
        raise invalid(f"the key {name} is empty, or is not one line of text", "copy the key alone")
    return value


def key_name(label: str) -> str:
    """Convert a label, such as a header's name, to the name of a variable."""
    return re.sub(r"^(?=\d)|\W", "_", label.lstrip("."), flags=re.ASCII).upper()


@dataclass
class ServerDraft:
    """A server as the user or another program described it, before it is installed.

    `finish` validates it, and replaces each secret in the definition by a ${NAME} reference.
    """

    server: ServerDefinition
    values: dict[str, str] = field(default_factory=dict)
    """The values of the keys that were given literally."""
    warnings: list[str] = field(default_factory=list)

    def _as_key(self, key: str, value: str) -> str:
        """Store a literal secret in `values`, and return the reference that replaces it."""
        if REFERENCE.search(value):
            raise invalid(f"{key} holds a secret beside a variable", "make that a variable too")
        while self.values.get(key, value) != value:
            key += "_"
        self.values[key] = check_key(key, value)
        return f"${{{key}}}"

    def _extract_secrets(self, settings: dict[str, str]) -> None:
        for name, value in settings.items():
            key = key_name(name) if self.server.url else name
            is_named = key in self.server.keys and not REFERENCE.search(value)
            if value and (is_named or secret_detection.in_setting(name, value)):
                settings[name] = self._as_key(key, value)

    def _extract_url_secrets(self) -> None:
        def segment(match: re.Match[str]) -> str:
            is_secret = secret_detection.in_path(match[0])
            return self._as_key("URL_KEY", match[0]) if is_secret else match[0]

        def parameter(match: re.Match[str]) -> str:
            name, value = match.groups()
            is_secret = secret_detection.in_setting(name, value) or secret_detection.in_path(value)
            return f"{name}={self._as_key(key_name(name), value)}" if is_secret else match[0]

        base, mark, query = self.server.url.partition("?")
        path = urlsplit(base).path
        base = base.removesuffix(path) + re.sub(r"[^/]+", segment, path)
        self.server.url = base + mark + re.sub(r"([^&=]+)=([^&]+)", parameter, query)

    def _check_url(self) -> None:
        server = self.server
        base = server.url.partition("?")[0]
        if re.match(r"[^/]*//[^/]*@", base):
            raise invalid("the URL holds a key", "send it as a header: --header 'NAME: ${KEY}'")
        parse_url(base)
        if REFERENCE.search(urlsplit(base).netloc):
            raise invalid("the host of the URL cannot be a key")
        if server.client_id and len(server.keys) == 1 and not server.headers:
            server.client_secret = f"${{{server.keys[0]}}}"
        if server.env or server.mounts or server.workspace or server.cwd:
            raise invalid("--env, --cwd, --mount and --workspace are for a command, not a URL")
        for name, value in server.headers.items():
            if not _HEADER.fullmatch(name) or not (value.isascii() and value.isprintable()):
                raise invalid("a header is NAME: VALUE, in ASCII on one line")

    def _unwrap_env(self) -> None:
        """Unwrap `env NAME=VALUE PROGRAM`, which would hide the real program and perhaps a key."""
        first, *words = self.server.command
        env: dict[str, str] = {}
        while os.path.basename(first) == "env" and words and re.match(r"\w+=", words[0]):
            name, _, env[name] = words.pop(0).partition("=")
        if os.path.basename(first) == "env" and words and not words[0].startswith("-"):
            self.server.command = words
            self.server.env |= env

    def _check_command(self) -> None:
        server = self.server
        if server.headers or server.client_id or server.scopes:
            raise invalid("--header, --client-id and --scope are for a URL, not a command")
        if not all(map(_VARIABLE.fullmatch, server.env)):
            raise invalid("a variable is NAME=VALUE, with letters, digits and _ in its name")
        named = {name for word in server.command for name in REFERENCE.findall(word)}
        # An imported ${NAME} is left unexpanded only if its value looks like a secret.
        hidden = (secret_detection.in_setting(name, os.environ.get(name, "")) for name in named)
        if secret_detection.in_command(server.command) or any(hidden) or named & self.values.keys():
            remedy = "have the server read it from a variable, and name that with --key"
            if any("mcp-remote" in word for word in server.command):
                remedy = "in place of mcp-remote, give the address to --url, with --header"
            raise invalid("the command holds a key, and every user can read a command line", remedy)

    def finish(self, project: str) -> None:
        """Validate the definition, extract its secrets, and locate its program.

        `project` is the workspace that contains the current directory, if there is one.
        """
        server = self.server
        check_server_name(server.name)
        are_names = all(map(_VARIABLE.fullmatch, server.keys))
        if not are_names or secret_detection.in_command([*server.keys, ""]):
            # Do not quote the name: a user who typed $NAME has passed the key itself.
            raise invalid("--key takes the name of a variable", "name it without $")
        texts = [server.url, *server.command, *server.env.values(), *server.headers.values()]
        if not all(is_plain_path(text.replace("\n", "").replace("\t", "")) for text in texts):
            raise invalid("the server's settings hold a control character, or are not UTF-8")
        if server.url:
            self._check_url()
            self._extract_url_secrets()
        else:
            self._unwrap_env()
            self._check_command()
        self._extract_secrets(server.headers if server.url else server.env)
        texts = [server.url, server.client_secret, *server.env.values(), *server.headers.values()]
        used = [name for text in texts for name in REFERENCE.findall(text)]
        unused = [name for name in server.keys if name not in used]
        if server.url and unused:
            if len(unused) > 1 or "authorization" in map(str.lower, server.headers):
                raise invalid("a key is never sent", "send it with: --header 'X-Key: ${NAME}'")
            server.headers["Authorization"] = f"Bearer ${{{unused[0]}}}"
        server.keys = sorted({*server.keys, *used})
        if server.command:
            server_programs.locate(server, project)
