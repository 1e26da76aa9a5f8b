"""A server as a person or another program describes it, made into a definition and its keys."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from cortexfs.abi.controls import parse_url
from cortexfs.abi.errors import invalid
from cortexfs.mcp.client.definition import REFERENCE, ServerDefinition, check_server_name
from cortexfs.mcp.install import programs, secret_detection

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HEADER = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def check_key(name: str, value: str) -> str:
    if not value or not value.isprintable() or len(value) > 16384:
        raise invalid(f"the key {name} is empty, or is not one line of text", "copy the key alone")
    return value


def key_name(label: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", label.lstrip("."), flags=re.ASCII).upper()


@dataclass
class ServerDraft:
    server: ServerDefinition
    values: dict[str, str] = field(default_factory=dict)
    """Those of its keys that were written out."""
    warnings: list[str] = field(default_factory=list)

    def _keyed(self, key: str, value: str) -> str:
        """What stands in the definition for a secret that was written out."""
        if REFERENCE.search(value):
            raise invalid(f"{key} holds a secret beside a variable", "make that a variable too")
        while self.values.get(key, value) != value:
            key += "_"
        self.values[key] = check_key(key, value)
        return f"${{{key}}}"

    def _set_apart(self, settings: dict[str, str]) -> None:
        for name, value in settings.items():
            key = key_name(name) if self.server.url else name
            is_named = key in self.server.keys and not REFERENCE.search(value)
            if value and (is_named or secret_detection.in_setting(name, value)):
                settings[name] = self._keyed(key, value)

    def _set_url_apart(self) -> None:
        def segment(match: re.Match[str]) -> str:
            return (
                self._keyed("URL_KEY", match[0]) if secret_detection.in_path(match[0]) else match[0]
            )

        def parameter(match: re.Match[str]) -> str:
            name, value = match.groups()
            is_secret = secret_detection.in_setting(name, value) or secret_detection.in_path(value)
            return f"{name}={self._keyed(key_name(name), value)}" if is_secret else match[0]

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
            raise invalid("a key cannot stand for the host")
        if server.env or server.mounts or server.workspace or server.cwd:
            raise invalid("--env, --cwd, --mount and --workspace are for a command, not a URL")
        for name, value in server.headers.items():
            if not _HEADER.fullmatch(name) or not (value.isascii() and value.isprintable()):
                raise invalid("a header is NAME: VALUE, in ASCII on one line")

    def _unwrap(self) -> None:
        """`env NAME=VALUE PROGRAM` would hide its program, and perhaps a key."""
        first, *words = self.server.command
        env: dict[str, str] = {}
        while os.path.basename(first) == "env" and words and re.match(r"\w+=", words[0]):
            name, _, env[name] = words.pop(0).partition("=")
        if os.path.basename(first) == "env" and words and not words[0].startswith("-"):
            self.server.command = words
            self.server.env |= env

    def _check_command(self) -> None:
        server = self.server
        if server.headers:
            raise invalid("--header is for a URL, not a command")
        if not all(map(_VARIABLE.fullmatch, server.env)):
            raise invalid("a variable is NAME=VALUE, with letters, digits and _ in its name")
        named = {name for word in server.command for name in REFERENCE.findall(word)}
        # A list's ${NAME} stays only where its value looks like a secret.
        hidden = (secret_detection.in_setting(name, os.environ.get(name, "")) for name in named)
        if secret_detection.in_command(server.command) or any(hidden) or named & self.values.keys():
            remedy = "have the server read it from a variable, and name that with --key"
            if any("mcp-remote" in word for word in server.command):
                remedy = "in place of mcp-remote, give the address to --url, with --header"
            raise invalid("the command holds a key, and every user can read a command line", remedy)

    def finish(self, project: str) -> None:
        """`project` is the workspace around the current directory, if there is one."""
        server = self.server
        check_server_name(server.name)
        if not all(map(_VARIABLE.fullmatch, server.keys)) or secret_detection.in_command(
            [*server.keys, ""]
        ):
            # Not its name: whoever typed $NAME has passed the key itself.
            raise invalid("--key takes the name of a variable", "name it without $")
        texts = [server.url, *server.command, *server.env.values(), *server.headers.values()]
        if not all(one.replace("\n", "").replace("\t", "").isprintable() for one in texts):
            raise invalid("the server's settings hold a control character, or are not UTF-8")
        if server.url:
            self._check_url()
            self._set_url_apart()
        else:
            self._unwrap()
            self._check_command()
        self._set_apart(server.headers if server.url else server.env)
        texts = [server.url, *server.env.values(), *server.headers.values()]
        used = [name for one in texts for name in REFERENCE.findall(one)]
        unused = [name for name in server.keys if name not in used]
        if server.url and unused:
            if len(unused) > 1 or "authorization" in map(str.lower, server.headers):
                raise invalid("a key has no place", "give it one: --header 'X-Key: ${NAME}'")
            server.headers["Authorization"] = f"Bearer ${{{unused[0]}}}"
        server.keys = sorted({*server.keys, *used})
        if server.command:
            programs.locate(server, project)
