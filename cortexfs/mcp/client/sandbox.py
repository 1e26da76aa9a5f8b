"""The sandbox of an MCP server.

A plain server has its caller's view, and its own code. A sealed one, which has a key or the
network, shares no file with the agent: what an agent can write could make it give the key away.
"""

import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
import trio

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.mounts import within
from cortexfs.abi.policy import NETWORK, Right
from cortexfs.mcp.client import definition
from cortexfs.mcp.client.definition import ServerDefinition
from cortexfs.sandbox import system, toolchains, workspace
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import (
    HOME,
    WORKSPACE,
    Bind,
    SandboxPolicy,
    SandboxSpec,
    SessionEnvironment,
    Tmpfs,
)
from cortexfs.service.instance import Instance, user_home
from cortexfs.tools.protocol import Invocation, Result, SandboxToolRequest

# No agent can have this name.
_PERSON = "_mcp"
_HIDE = AgentFile.hide.parse(AgentFile.hide.default)
_CACHES = {"npm_config_cache": "npm", "UV_CACHE_DIR": "uv", "UV_PYTHON_INSTALL_DIR": "python"}
_OFFLINE = {"npm_config_offline": "true", "UV_OFFLINE": "1"}
# uv, Node and certifi bring roots of their own, which lack those that the machine's owner added.
_TRUST = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_SPARE_SECONDS = 10

UNFETCHED = re.compile("ENOTCACHED|network was disabled|Network connectivity is disabled")


def user_policy(*permissions: str) -> SandboxPolicy:
    """For a sandbox that no agent has: these rights on the workspace, and no other."""
    rights = frozenset(Right("mount", "workspace", one) for one in permissions)
    return SandboxPolicy(_PERSON, rights, hide=_HIDE)


async def no_tools(ask: SandboxToolRequest) -> Result:
    return Result("no tool can be called from this sandbox", "EACCES")


def _check_beyond_reach(
    server: ServerDefinition, sandbox_policy: SandboxPolicy, setting: SessionEnvironment
) -> None:
    writable = [os.path.realpath(mount.source) for mount in sandbox_policy.mounts if mount.writable]
    if setting.workspace and sandbox_policy.access("mount", "workspace") == "write":
        writable.append(setting.workspace)
    for folder in writable if sandbox_policy.agent != _PERSON else ():
        reached = [one for one in server.code if within(folder, one)]
        reached += [one for one in (*server.code, *server.path) if within(one, folder)]
        if reached:
            raise CtxError(
                "EACCES",
                f"the MCP server {server.name} has a key or the network,"
                f" and {sandbox_policy.agent} can change its code in {reached[0]}",
                f"install it outside {folder}, and add it again",
            )


class ServerSandbox(Sandbox):
    program = "cortexfs.mcp.client.bridge"

    def __init__(
        self,
        instance: Instance,
        server: ServerDefinition,
        sandbox_policy: SandboxPolicy,
        setting: SessionEnvironment,
        private: str = "",
    ) -> None:
        """`terms` and `setting` are the caller's. `private` stands in for the server's folder."""
        self.server = server
        self._private, self._is_trial = private or server.private(instance), bool(private)
        if server.keys and not os.path.exists(f"{self._private}/keys.json"):
            raise CtxError(
                "ENXIO",
                f"no {', '.join(server.keys)} is stored for the MCP server {server.name}"
                " as it is now defined",
                f"store it: ctx mcp secret {server.name}",
            )
        if server.sealed:
            _check_beyond_reach(server, sandbox_policy, setting)
            rights = {
                r for r in sandbox_policy.rights if r.name == "workspace" and r.kind == "mount"
            }
            rights = rights if server.workspace else set()
            rights |= {NETWORK} if server.network or server.url else set()
            sandbox_policy = SandboxPolicy(
                sandbox_policy.agent,
                frozenset(rights),
                hide=sandbox_policy.hide,
                tools=sandbox_policy.tools,
            )
            setting = SessionEnvironment(setting.workspace, persistent_home=False)
        super().__init__(instance, sandbox_policy, setting, no_tools)

    def _own(self, name: str, target: str) -> Bind:
        os.makedirs(f"{self._private}/{name}", 0o700, exist_ok=True)
        return Bind(f"{self._private}/{name}", target, writable=True, own=True)

    def _cache(self) -> Bind:
        """Each agent gets a copy of what was fetched, so none can plant code for another."""
        name, fetched = (
            f"cache-of-{self.sandbox_policy.agent}",
            self._own("cache", definition.CACHE),
        )
        if self.server.sealed:
            return fetched
        if not os.path.isdir(f"{self._private}/{name}"):
            with tempfile.TemporaryDirectory(dir=self._private) as spare:
                shutil.copytree(fetched.source, f"{spare}/copy", symlinks=True)
                if not os.path.isdir(f"{self._private}/{name}"):
                    os.rename(f"{spare}/copy", f"{self._private}/{name}")
        return self._own(name, definition.CACHE)

    def _add_code(self, view: SandboxSpec) -> None:
        server, seen = self.server, self.sandbox_policy.access("mount", "workspace")
        seen_folder = self.setting.workspace if seen else ""
        for path, writable in (dict.fromkeys(server.code, False) | server.mounts).items():
            if seen_folder and within(path, seen_folder):
                continue  # There the agent's rights decide.
            real = os.path.realpath(path)
            workspace.check_source(self.instance, real, f"the path of {server.name}")
            if real != path or not os.access(path, os.R_OK):
                cause = f"the MCP server {server.name} needs {path}, which has moved or gone"
                raise CtxError("ENOENT", cause, "add the server again")
            view.steps.append(Bind(path, path, writable))
            if path in server.code:
                skipped = workspace.instance_folders(self.instance)
                is_packages = os.path.basename(path) == "node_modules"
                view.guards += () if is_packages else workspace.hidden(path, _HIDE, skipped)
        variables = {"PATH": ":".join(server.path)}
        found = toolchains.find(variables, "", user_home(), offline=False)
        for program in server.command[:1]:
            found.program(program)
        view.steps += sorted(found.steps, key=lambda step: step.target.count("/"))
        view.guards += found.guards
        view.environment |= found.variables
        view.environment["PATH"] = ":".join([*found.path, view.environment["PATH"]])

    def survey(self, box: str) -> SandboxSpec:
        view, server = super().survey(box), self.server
        with open(f"{box}/server.json", "wb") as file:
            file.write(msgspec.json.encode(server))
        view.steps.append(Bind(file.name, definition.DEFINITION, own=True))
        if server.keys:
            # By a bind, so that only the sandbox ever reads them.
            view.steps.append(Bind(f"{self._private}/keys.json", definition.KEYS, own=True))
        if server.sealed:
            view.steps[view.steps.index(Tmpfs(HOME))] = self._own("home", HOME)
        if server.network and (bundle := next(filter(os.path.isfile, _BUNDLES), None)):
            view.environment |= dict.fromkeys(_TRUST, bundle)
        if server.fetches:
            view.steps.append(self._cache())
            view.environment |= {k: f"{definition.CACHE}/{v}" for k, v in _CACHES.items()}
            view.environment |= {} if server.network else _OFFLINE
        self._add_code(view)
        return view

    def _advice(self, failure: str) -> str:
        name = self.server.name
        if UNFETCHED.search(failure) and not self._is_trial:
            return f"\n[its package has not been downloaded; do that: ctx mcp refresh {name}]"
        if system.OFFLINE.search(failure) and not self.sandbox_policy.network:
            return f"\n[{name} has no network; to give it that, add it with --network]"
        return ""

    async def ask(self, invocation: Invocation) -> Result:
        """A plain server starts at the top of the workspace, and a sealed one at home."""
        has_workspace = self.setting.workspace and self.sandbox_policy.access("mount", "workspace")
        usual = WORKSPACE if has_workspace and not self.server.sealed else HOME
        invocation.cwd = self.server.cwd or usual
        seconds = max(invocation.timeout or 0, self.server.timeout)
        # The bridge keeps the time, for the start and for the call, unless the server stops it.
        with trio.move_on_after(2 * seconds + _SPARE_SECONDS):
            result = await self.call(invocation)
            result.content += self._advice(result.content[-8000:]) if result.error else ""
            return result
        self.request_stop()
        return Result(f"the MCP server {self.server.name} does not answer", "ETIMEDOUT")


@asynccontextmanager
async def running(sandbox: Sandbox) -> AsyncIterator[None]:
    """For a command, which has no runtime to own its sandbox."""
    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(sandbox.run, {})
            try:
                yield
            finally:
                sandbox.request_stop()
    except BaseExceptionGroup as group:
        if group.subgroup(KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise explain(group) from None


def user_environment(instance: Instance, directory: str) -> SessionEnvironment:
    """A directory that is too wide gives no workspace."""
    try:
        return SessionEnvironment(workspace.around(instance, directory), persistent_home=False)
    except CtxError:
        return SessionEnvironment(persistent_home=False)


async def call_as_user(instance: Instance, invocation: Invocation) -> Result:
    """One call from a command line. The server sees the project, as an agent's would."""
    sandbox_policy, setting = (
        user_policy("read", "write"),
        user_environment(instance, invocation.cwd),
    )
    sandbox = ServerSandbox(instance, definition.load(invocation.code), sandbox_policy, setting)
    async with running(sandbox):
        return await sandbox.ask(invocation)


def with_network(server: ServerDefinition, project: str) -> ServerDefinition:
    """As it runs to download its package: online, and with nothing to give away."""
    # The package around a script may be the whole project. The script names what it needs.
    wide = [one for one in server.code if project and within(project, one)]
    files = (word for word in server.command if word == os.path.realpath(word))
    files = (file for file in files if os.path.isfile(file) and not workspace.hides(_HIDE)(file))
    code = [file for file in files if any(within(file, one) for one in wide)]
    code = [one for one in server.code if one not in wide] + code
    cwd = "" if server.cwd in wide else server.cwd
    bare = {"keys": [], "mounts": {}, "workspace": False, "code": code, "cwd": cwd}
    return msgspec.structs.replace(server, network=True, **bare)
