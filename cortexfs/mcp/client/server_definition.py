"""A server's definition: the file `.NAME.mcp` beside its tools. It names keys but holds none."""

import hashlib
import json
import os
from contextlib import suppress

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, ErrorCode, invalid
from cortexfs.abi.layout import MCP_SUFFIX
from cortexfs.abi.limits import FRAME_BYTES, read_within
from cortexfs.abi.names import check_name
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.service.instance import Instance

# Paths inside a server's sandbox.
DEFINITION = "/run/cortexfs/mcp/server.json"
KEYS = "/run/cortexfs/mcp/keys.json"
CACHE = "/run/cortexfs/mcp/cache"
LOGIN = "/run/cortexfs/mcp/oauth"
# The variable in which the bridge gets the workspace's path, if the server sees one.
WORKSPACE_VARIABLE = "CTX_MCP_WORKSPACE"

LOGIN_FILE = "login.json"
LOGIN_NEEDED: ErrorCode = "EKEYREJECTED"

REFERENCE = lazy_pattern(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")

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
    hosts: list[str] = []
    """The hosts that it may reach through a proxy, named as in a `network:` rule."""
    client_id: str = ""
    """The OAuth client, for a server that does not register clients by itself."""
    client_secret: str = ""
    scopes: list[str] = []
    instructions: str = ""
    """What the server told us about its use, when its tools were last listed."""
    wrappers: list[str] = []
    """The tools that are ours, and stand for its resources and prompts."""

    @property
    def isolated(self) -> bool:
        """Whether it is isolated: it has a key or the network, so it shares no file with agents."""
        return bool(self.keys or self.network or self.url or self.hosts)

    @property
    def may_log_in(self) -> bool:
        return bool(self.url) and "authorization" not in map(str.lower, self.headers)

    @property
    def fetches(self) -> bool:
        return bool(self.command) and os.path.basename(self.command[0]) in _FETCHERS

    def private(self, instance: Instance) -> str:
        """Return this user's folder for the server's keys, home and cache.

        The name is a hash of the definition, so an edit cannot send a key somewhere else.
        """
        stable = msgspec.structs.replace(self, timeout=1, instructions="", wrappers=[])
        digest = hashlib.sha256(msgspec.json.encode(stable, order="sorted")).hexdigest()
        return f"{instance.private()}/mcp/{self.name}/{digest[:32]}"

    def login_folder(self, instance: Instance) -> str:
        """Return this user's folder for OAuth tokens. A refresh leaves it in place."""
        return f"{instance.private()}/mcp/{self.name}/oauth"

    def stamp(self, instance: Instance) -> int:
        """Return a number that changes when the server is added, refreshed or given a new key."""
        try:
            return os.stat(f"{self.private(instance)}/keys.json").st_mtime_ns
        except FileNotFoundError:
            return 0


def with_keys(text: str, keys: dict[str, str]) -> str:
    return REFERENCE.sub(lambda match: keys.get(match[1], match[0]), text)


def read_login(server: ServerDefinition, folder: str) -> dict[str, str]:
    """Return the URLs of the issuer and of its token endpoint, if the user has logged in."""
    with suppress(FileNotFoundError, ValueError), open(f"{folder}/{LOGIN_FILE}", "rb") as file:
        login = dict(json.load(file))
        # The name may have been added again, with another URL.
        return login if login.pop("server", None) == server.url else {}
    return {}


def check_server_name(name: str) -> str:
    if "." in check_name(name, "server") or len(name) > 32:
        raise invalid(f"{name!r} cannot name a server", "use up to 32 characters, and no dot")
    return name


def load(path: str) -> ServerDefinition:
    name = os.path.basename(path).removesuffix(MCP_SUFFIX).lstrip(".")
    try:
        with open(path, "rb") as file:
            data = read_within(file.read, FRAME_BYTES, path)
        server = frames.convert(frames.parse_object(data, path), ServerDefinition, path)
    except FileNotFoundError:
        remedy = f"add it again: ctx mcp add {name} ..."
        raise CtxError("ENOENT", f"the MCP server {name} has no definition", remedy) from None
    if bool(server.command) == bool(server.url):
        raise invalid(f"{path} needs a command or a url, and not both")
    check_server_name(server.name)
    return server
