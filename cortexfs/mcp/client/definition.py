"""A server's definition: the file `.NAME.mcp` beside its tools. It names keys but holds none."""

import hashlib
import os
import re

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.layout import MCP_SUFFIX
from cortexfs.abi.names import check_name
from cortexfs.service.instance import Instance

# Paths inside a server's sandbox.
DEFINITION = "/run/cortexfs/mcp/server.json"
KEYS = "/run/cortexfs/mcp/keys.json"
CACHE = "/run/cortexfs/mcp/cache"

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
PASSWORD = re.compile(r"://[^/\s@:]*:([^/\s@]+)@")

# These download the package that they run.
_FETCHERS = ("npx", "npm", "uvx", "uv")


class ServerDefinition(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """How to start or reach one MCP server, and what its sandbox may see."""

    name: str
    command: list[str] = []
    url: str = ""
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    """Here, in `env` and in `url`, ${NAME} is replaced by a key."""
    keys: list[str] = []
    network: bool = False
    workspace: bool = False
    """Show it the agent's workspace although it is isolated."""
    mounts: dict[str, bool] = {}
    """Host paths that it sees, and whether it may write to each."""
    code: list[str] = []
    """The files and folders of its program."""
    path: list[str] = []
    """The folders of its program and interpreter, from which their toolchains are found."""
    cwd: str = ""
    """Where it starts, if not in the usual place. It is part of `code`."""
    timeout: float = 120

    @property
    def isolated(self) -> bool:
        """Whether it is isolated: it has a key or the network, so it shares no file with agents."""
        return bool(self.keys or self.network or self.url)

    @property
    def fetches(self) -> bool:
        return bool(self.command) and os.path.basename(self.command[0]) in _FETCHERS

    def private(self, instance: Instance) -> str:
        """Return this user's folder for the server's keys, home and cache.

        The name is a hash of the definition, so an edit cannot send a key somewhere else.
        """
        stable = msgspec.structs.replace(self, timeout=1)
        digest = hashlib.sha256(msgspec.json.encode(stable, order="sorted")).hexdigest()
        return f"{instance.private()}/mcp/{self.name}/{digest[:32]}"

    def stamp(self, instance: Instance) -> int:
        """Return a number that changes when the server is added, refreshed or given a new key."""
        try:
            return os.stat(f"{self.private(instance)}/keys.json").st_mtime_ns
        except FileNotFoundError:
            return 0


def check_server_name(name: str) -> str:
    if "." in check_name(name, "server") or len(name) > 32:
        raise invalid(f"{name!r} cannot name a server", "use up to 32 characters, and no dot")
    return name


def load(path: str) -> ServerDefinition:
    name = os.path.basename(path).removesuffix(MCP_SUFFIX).lstrip(".")
    try:
        with open(path, "rb") as file:
            server = frames.convert(frames.parse_object(file.read(), path), ServerDefinition, path)
    except FileNotFoundError:
        remedy = f"add it again: ctx mcp add {name} ..."
        raise CtxError("ENOENT", f"the MCP server {name} has no definition", remedy) from None
    if bool(server.command) == bool(server.url):
        raise invalid(f"{path} needs a command or a url, and not both")
    check_server_name(server.name)
    return server
