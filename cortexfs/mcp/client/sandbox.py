"""The sandbox of an MCP server.

A plain server sees what its caller sees, and its own code. A server with a key or the network is
isolated: it shares no file with the agent, since a file that the agent can write could make the
server give the key away.

A server that runs here is told its *roots*: the folders that its arguments name, or else the
workspace and its `--mount` folders. A server at a URL is told none. The host's own proxy applies to
`--host` and `--url` as it does for agents. The agent itself needs no `network:` rule for them.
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
from cortexfs.abi.paths import within
from cortexfs.abi.policy import NETWORK, Right
from cortexfs.host.files import entries
from cortexfs.mcp.client import server_definition
from cortexfs.mcp.client.call_timer import MAX_TIMEOUTS
from cortexfs.mcp.client.network import ServerNetwork
from cortexfs.mcp.client.server_definition import ServerDefinition
from cortexfs.sandbox import system_mounts, workspace_paths
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import (
    HOME,
    WORKSPACE,
    Bind,
    File,
    SandboxPolicy,
    SandboxSpec,
    SessionEnvironment,
    Tmpfs,
    working_path,
)
from cortexfs.sandbox.toolchains.host_view import HostView
from cortexfs.sandbox.toolchains.installations import Installations
from cortexfs.sandbox.workspace import search
from cortexfs.service.instance import Instance, user_home
from cortexfs.tools.protocol import Evict, Invocation, Result, SandboxToolRequest

# The name for a sandbox that the user starts. No agent can have it.
_USER = "_mcp"
_HIDE = (AgentFile.hide.parse(AgentFile.hide.default),)
_CACHES = {"npm_config_cache": "npm", "UV_CACHE_DIR": "uv", "UV_PYTHON_INSTALL_DIR": "python"}
_OFFLINE = {"npm_config_offline": "true", "UV_OFFLINE": "1"}
# A server gets the installations of these, and not of every program that is beside its own.
_INTERPRETER = re.compile(r"python[0-9.]*|uvx?|node|np[mx]|corepack|pnpm|yarn|go")
_SPARE_SECONDS = 10
# The time for a server's orderly end. The supervisor gives a whole service five seconds.
_CLOSE_SECONDS = 4
_READ_ONLY = re.compile(r"^.*(?:EROFS|[Rr]ead-?only (?:file system|database)).*", re.MULTILINE)

UNFETCHED = re.compile("ENOTCACHED|network was disabled|Network connectivity is disabled")


def user_policy(*permissions: str) -> SandboxPolicy:
    """Return the policy of a sandbox without an agent: only these rights on the workspace."""
    rights = frozenset(Right("mount", "workspace", word) for word in permissions)
    return SandboxPolicy(_USER, rights, hide=_HIDE)


async def no_tools(request: SandboxToolRequest) -> Result:
    return Result("no tool can be called from this sandbox", "EACCES")


def _check_code_is_safe(
    server: ServerDefinition, policy: SandboxPolicy, environment: SessionEnvironment
) -> None:
    """Refuse an isolated server whose code the agent can change."""
    writable = [os.path.realpath(mount.source) for mount in policy.mounts if mount.writable]
    if environment.workspace and policy.access("mount", "workspace") == "write":
        writable.append(environment.workspace)
    if policy.agent != _USER:
        for folder in writable:
            reached = [path for path in server.code if within(folder, path)]
            reached += [path for path in (*server.code, *server.path) if within(path, folder)]
            if reached:
                raise CtxError(
                    "EACCES",
                    f"the MCP server {server.name} has a key or the network,"
                    f" and {policy.agent} can change its code in {reached[0]}",
                    f"install it outside {folder}, and add it again",
                )


class ServerSandbox(Sandbox):
    """The sandbox of one MCP server, whose first process is the bridge."""

    program = "cortexfs.mcp.client.bridge"

    def __init__(
        self,
        instance: Instance,
        server: ServerDefinition,
        policy: SandboxPolicy,
        environment: SessionEnvironment,
        private: str = "",
    ) -> None:
        """`policy` and `environment` are the caller's. `private` replaces the server's folder."""
        self.server = server
        self._private, self._is_trial = private or server.private(instance), bool(private)
        if server.keys and not os.path.exists(f"{self._private}/keys.json"):
            raise CtxError(
                "ENXIO",
                f"no {', '.join(server.keys)} is stored for the MCP server {server.name}"
                " as it is now defined",
                f"store it: ctx mcp secret {server.name}",
            )
        self._network = ServerNetwork(self, server, environment.variables)
        self._lifetime = trio.CancelScope()
        self._is_closing = False
        if server.isolated:
            _check_code_is_safe(server, policy, environment)
            rights = {r for r in policy.rights if r.name == "workspace" and r.kind == "mount"}
            rights = rights if server.workspace else set()
            rights |= {NETWORK} if server.network else set()
            policy = SandboxPolicy(
                policy.agent,
                frozenset(rights),
                hide=policy.hide,
                tools=policy.tools,
                limits=policy.limits,
            )
            environment = SessionEnvironment(
                environment.workspace, persistent_home=False, copy=environment.copy
            )
        super().__init__(instance, policy, environment, no_tools)
        self.stop_reason = f"the sandbox of the MCP server {server.name} ended"
        if (server.url or server.hosts) and not server.network:
            self.has_proxy = True
            self.monitors.append(self._network)

    async def run(
        self, files: dict[str, str], task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Own the sandbox. Once the server has started, a cancellation too ends it in order."""

        async def stop_if_cancelled() -> None:
            try:
                await self.ended.wait()
            finally:
                self.request_stop()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop_if_cancelled)
            with self._lifetime:
                await super().run(files, task_status)

    def request_stop(self, why: str = "") -> None:
        """Have the bridge close the connection. A process that is in a call is killed at once."""
        if not self._lifetime.shield or (self.busy and not self.server.url):
            super().request_stop(why)
        elif not self.stopping:
            self.send(Evict(""))
            self.stop_reason, self._is_closing = why or self.stop_reason, True
            self._scope.relative_deadline = _CLOSE_SECONDS

    @property
    def stopping(self) -> bool:
        return self._is_closing or super().stopping

    def _private_bind(self, name: str, target: str) -> Bind:
        os.makedirs(f"{self._private}/{name}", 0o700, exist_ok=True)
        return Bind(f"{self._private}/{name}", target, writable=True, own=True)

    def _cache(self) -> Bind:
        """Bind the package cache. Each agent gets a copy, so none can plant code for another."""
        name, fetched = (
            f"cache-of-{self.policy.agent}",
            self._private_bind("cache", server_definition.CACHE),
        )
        if self.server.isolated:
            return fetched
        if not os.path.isdir(f"{self._private}/{name}"):
            with tempfile.TemporaryDirectory(dir=self._private) as spare:
                shutil.copytree(fetched.source, f"{spare}/copy", symlinks=True)
                if not os.path.isdir(f"{self._private}/{name}"):
                    os.rename(f"{spare}/copy", f"{self._private}/{name}")
        return self._private_bind(name, server_definition.CACHE)

    def _add_code(self, spec: SandboxSpec) -> None:
        server, seen = self.server, self.policy.access("mount", "workspace")
        seen_folder = self.environment.workspace if seen else ""
        for path, writable in (dict.fromkeys(server.code, False) | server.mounts).items():
            if seen_folder and within(path, seen_folder):
                continue  # There the agent's rights decide.
            real = os.path.realpath(path)
            workspace_paths.check_source(self.instance, real, f"the path of {server.name}")
            if real != path or not os.access(path, os.R_OK):
                cause = f"the MCP server {server.name} needs {path}, which has moved or gone"
                raise CtxError("ENOENT", cause, "add the server again")
            spec.steps.append(Bind(path, path, writable))
            if path in server.code:
                skipped = workspace_paths.instance_folders(self.instance)
                is_packages = os.path.basename(path) == "node_modules"
                if not is_packages:
                    spec.protections += search.find_hidden(path, _HIDE, skipped)
        found = Installations(view := HostView(user_home()))
        for program in server.command[:1]:
            view.resolve(program)
        for folder in server.path:
            view.resolve(folder)
            for entry in entries(folder):
                if _INTERPRETER.fullmatch(entry.name):
                    found.add_program(entry.path)
            if os.path.isfile(f"{(venv := os.path.dirname(folder))}/pyvenv.cfg"):
                view.show(view.resolve(venv))
                found.add_python_of(venv)
        spec.steps += view.steps()
        spec.environment["PATH"] = ":".join([*server.path, spec.environment["PATH"]])

    def fill_spec(self, spec: SandboxSpec) -> None:
        super().fill_spec(spec)
        top = spec.workspace and working_path(WORKSPACE, spec.workspace)
        # Models name files by the host's path, so a server must not be confined to the alias.
        words = [working_path(word, spec.workspace) for word in self.server.command]
        server = msgspec.structs.replace(self.server, command=words)
        spec.environment[server_definition.WORKSPACE_VARIABLE] = top
        if server.url:
            spec.environment |= {"no_proxy": "", "NO_PROXY": ""}
        if server.may_log_in:
            os.makedirs(folder := server.login_folder(self.instance), 0o700, exist_ok=True)
            spec.steps.append(Bind(folder, server_definition.LOGIN, writable=True, own=True))
        spec.steps.append(File(msgspec.json.encode(server).decode(), server_definition.DEFINITION))
        if server.keys:
            # By a bind, so that only the sandbox ever reads them.
            spec.steps.append(Bind(f"{self._private}/keys.json", server_definition.KEYS, own=True))
        if server.isolated:
            spec.steps[spec.steps.index(Tmpfs(HOME))] = self._private_bind("home", HOME)
        if server.fetches:
            spec.steps.append(self._cache())
            spec.environment |= {k: f"{server_definition.CACHE}/{v}" for k, v in _CACHES.items()}
            if not server.network:
                spec.environment |= _OFFLINE
        self._add_code(spec)

    def _hint(self, failure: str) -> str:
        name = self.server.name
        if UNFETCHED.search(failure) and not self._is_trial:
            return f"\n[its package has not been downloaded; do that: ctx mcp refresh {name}]"
        if problems := list(dict.fromkeys(self._network.problems))[:3]:
            return "".join(f"\n[{problem}]" for problem in problems)
        if system_mounts.OFFLINE.search(failure) and not self.policy.network:
            if self.has_proxy:
                return f"\n[{name} must use $https_proxy; if it cannot, add it with --network]"
            return f"\n[{name} has no network; add it with --network, or with --host HOST]"
        own = (*self.server.code, *self.server.mounts, *map(os.path.dirname, self.server.path))
        if any(path in line for line in _READ_ONLY.findall(failure) for path in own):
            return (
                f"\n[{name} cannot write there; add it again with --mount DIR:rw, and name DIR"
                " in its arguments or with --env]"
            )
        return ""

    async def ask(self, invocation: Invocation) -> Result:
        """Run a call. A plain server starts in the workspace, and an isolated path in its home."""
        has_workspace = self.environment.workspace and self.policy.access("mount", "workspace")
        default = WORKSPACE if has_workspace and not self.server.isolated else HOME
        invocation.cwd = self.server.cwd or working_path(default, self.environment.workspace)
        seconds = max(invocation.timeout or 0, self.server.timeout)
        self._lifetime.shield = True
        # The bridge keeps the time, for the start and for the call, unless the server stops it.
        with trio.move_on_after((1 + MAX_TIMEOUTS) * seconds + _SPARE_SECONDS):
            result = await self.call(invocation)
            if result.error:
                result.content += self._hint(result.content[-8000:])
            return result
        super().request_stop()
        return Result(f"the MCP server {self.server.name} does not answer", "ETIMEDOUT")


@asynccontextmanager
async def running(sandbox: Sandbox) -> AsyncIterator[None]:
    """Keep a sandbox running for a command, which has no runtime to own it."""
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
    """Return the environment for a command. A directory that is too wide gives no workspace."""
    try:
        return SessionEnvironment(
            workspace_paths.workspace_for(instance, directory), persistent_home=False
        )
    except CtxError:
        return SessionEnvironment(persistent_home=False)


async def call_as_user(instance: Instance, invocation: Invocation) -> Result:
    """Run one call from a command line. The server sees the project, as it would for an agent."""
    policy, environment = user_policy("read", "write"), user_environment(instance, invocation.cwd)
    policy = msgspec.structs.replace(
        policy, rights=policy.rights | {Right("mount", "git", "write")}
    )
    sandbox = ServerSandbox(instance, server_definition.load(invocation.code), policy, environment)
    async with running(sandbox):
        return await sandbox.ask(invocation)


def with_network(server: ServerDefinition, project: str) -> ServerDefinition:
    """Return the server as it runs to download its package: online, with no key and no mount."""
    # The package around a script may be the whole project. The script names what it needs.
    wide = [path for path in server.code if project and within(project, path)]
    files = (word for word in server.command if word == os.path.realpath(word))
    files = (file for file in files if os.path.isfile(file) and not search.hiding_line(_HIDE, file))
    code = [file for file in files if any(within(file, path) for path in wide)]
    code = [path for path in server.code if path not in wide] + code
    cwd = "" if server.cwd in wide else server.cwd
    bare = {"keys": [], "hosts": [], "mounts": {}, "workspace": False, "code": code, "cwd": cwd}
    return msgspec.structs.replace(server, network=True, **bare)
