"""What a sandbox shows, as data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from cortexfs.abi.hosts import Destination
from cortexfs.abi.mounts import RESERVED_TARGETS, Mount
from cortexfs.abi.paths import within
from cortexfs.abi.policy import NETWORK, Right
from cortexfs.sandbox import workspace_paths
from cortexfs.sandbox.limit_values import Limits
from cortexfs.sandbox.monitor import Monitor
from cortexfs.service.instance import Instance

if TYPE_CHECKING:
    from cortexfs.copies.store import WorkspaceCopy
    from cortexfs.sandbox.authority import SandboxAuthority
    from cortexfs.sandbox.copy_mount import CopyMount

WORKSPACE = "/workspace"
HOME = "/home/agent"
# The runtime's filtering proxy, on the sandbox's loopback. Its port is above the ephemeral ones.
PROXY_ADDRESS = ("127.0.0.1", 61080)

# The `hide` patterns of an agent and of each ancestor. A file is hidden if any list hides it.
HideLists = tuple[tuple[str, ...], ...]


def on_host(path: str, workspace: str) -> str:
    """Map a path below /workspace to the host. The host's workspace may be below /workspace too."""
    is_alias = workspace and within(path, WORKSPACE) and not within(path, workspace)
    return workspace + path.removeprefix(WORKSPACE) if is_alias else path


def fits_at_own_path(path: str) -> bool:
    """Whether a host folder can appear at its own path without covering the sandbox's own."""
    covers = any(within(own, path) for own in (*RESERVED_TARGETS, HOME, "/tmp", "/usr", "/etc"))
    inside = any(within(path, own) for own in ("/ctx", "/run/cortexfs"))
    return not covers and not inside and (path == WORKSPACE or not within(path, WORKSPACE))


def working_path(path: str, workspace: str) -> str:
    """Return the path at which to work in `path`: the host's own, wherever that is possible.

    Programs write their directory into files, such as a venv's scripts, that the user runs later.
    """
    return on_host(path, workspace) if workspace and fits_at_own_path(workspace) else path


class ShownSecret(NamedTuple):
    """What a sandbox knows of a secret that the proxy adds to its requests."""

    name: str
    hosts: tuple[Destination, ...]
    variables: tuple[str, ...]
    stand_in: str


class SandboxPolicy(msgspec.Struct, frozen=True):
    """Everything that an agent's control files and policy say about its sandbox."""

    agent: str
    rights: frozenset[Right]
    mounts: tuple[Mount, ...] = ()
    hide: HideLists = ()
    env: tuple[tuple[str, str], ...] = ()
    root: str = ""
    tools: tuple[str, ...] = ()
    """The folders of its tools, which the runtime trusts."""
    limits: Limits = msgspec.field(default_factory=Limits)
    secrets: tuple[ShownSecret, ...] = ()

    def access(self, kind: str, name: str) -> Literal["write", "read", ""]:
        if Right(kind, name, "write") in self.rights:
            return "write"
        return "read" if Right(kind, name, "read") in self.rights else ""

    @property
    def network(self) -> bool:
        """Whether it shares the host's network. A secret can be added only by the proxy."""
        return NETWORK in self.rights and not self.secrets

    @property
    def spaces(self) -> list[str]:
        return sorted({right.name for right in self.rights if right.kind == "shared"})

    def narrower_than(self, earlier: "SandboxPolicy") -> bool:
        """Whether a sandbox that was started under `earlier` has something that this lacks."""
        return not (
            self.rights >= earlier.rights
            and set(self.mounts) >= set(earlier.mounts)
            and self.hide == earlier.hide
            and set(self.tools) <= set(earlier.tools)
            and not self.limits.lower_than(earlier.limits)
        )


@dataclass(frozen=True)
class SessionEnvironment:
    """Everything that a session says about its sandbox. None of it grants anything."""

    workspace: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    """The caller's variables that builds need, as `build_variables` chooses them."""
    persistent_home: bool = True
    copy: str = ""
    """The id of the private copy that is shown in place of the workspace, if there is one."""
    directory: str = field(default="", compare=False)
    """Where the session starts. A running sandbox is not restarted for another one."""


class Bind(NamedTuple):
    """A host file or folder that is mounted at `target`."""

    source: str
    """A real path on the host."""
    target: str
    writable: bool = False
    noexec: bool = False
    own: bool = False
    """Whether we made it for this sandbox, so that it may be in the instance's own folders."""

    def target_of(self, path: str) -> str | None:
        """Return where a host path appears through this bind, if it does."""
        if not within(path, self.source):
            return None
        return self.target + path.removeprefix(self.source.rstrip("/")).rstrip("/")

    def host_path(self, target: str) -> str:
        return (self.source.rstrip("/") + target.removeprefix(self.target)) or "/"


class Symlink(NamedTuple):
    """A link at `target` whose content is `text`."""

    text: str
    target: str


class Tmpfs(NamedTuple):
    """An empty tmpfs."""

    target: str
    writable: bool = True
    size: int = 0
    """Its limit in bytes, or 0 for the spec's `tmpfs_bytes`."""


class File(NamedTuple):
    """A read-only file that exists only in the sandbox."""

    text: str
    target: str
    mode: int = 0o644


Step = Bind | Symlink | Tmpfs | File


class Overlay(NamedTuple):
    """A host folder whose changes go to `store`, through whichever bind the sandbox makes them.

    The changes may be lost: they are not synced, and if `store` cannot hold them they stay in
    memory. If no overlay works at all, the sandbox gets a folder of its own.
    """

    path: str
    store: str
    """A private folder for the layers `upper` and `work`. Only one sandbox may use it at a time."""


class Protection(NamedTuple):
    """A host path that is protected wherever a bind would show it."""

    path: str
    how: Literal["readonly", "hide-folder", "hide-file"]
    stand_in: str = ""
    """The host file or folder that is shown for a hidden one, if not the plain blank."""
    writable: bool = False
    """Whether the stand-in can be written wherever the hidden file could."""


class SandboxSpec(msgspec.Struct, dict=True):
    """The mounts, protections and variables of one sandbox. It is built for one start."""

    instance: Instance
    policy: SandboxPolicy
    session: SessionEnvironment
    folder: str
    """The host folder for the files that we generate for this sandbox. It is removed with it."""
    has_proxy: bool = False
    """Whether the runtime serves its proxy at PROXY_ADDRESS."""
    shown_tools: str = ""
    """The host folder that is shown as /ctx/tool, if there is one."""
    index_ports: set[int] = set()
    """The ports of the host's loopback at which the caller's settings name a package index."""
    steps: list[Step] = []
    protections: list[Protection] = []
    overlays: list[Overlay] = []
    environment: dict[str, str] = {}
    monitors: list[Monitor] = []
    devices: list[tuple[str, str]] = []
    """Device files of the host, each with its path inside."""
    copy: "CopyMount | None" = None
    copies: "list[WorkspaceCopy]" = []
    """That of the workspace, and then those of further repositories."""
    authority: "SandboxAuthority | None" = None
    """Set if it has secrets."""
    report_progress: Callable[[str], None] = lambda text: None
    """Tells the user about a slow start. It raises if the start has been cancelled."""
    has_background: Callable[[], bool] = lambda: False
    """Tells whether a process that the agent started is running in it."""
    may_assume: bool = False
    assumptions: list[Callable[[], bool]] = []
    """Each tells whether something on which the spec was built is true; see `assumptions`."""
    tmpfs_bytes: int = 1 << 30
    blank_file: str = "/dev/null"
    """The host file that is shown in place of a hidden one."""

    @property
    def workspace(self) -> str:
        """The workspace's path on the host, or "" if the sandbox does not show one."""
        return self.session.workspace if self.policy.access("mount", "workspace") else ""

    @property
    def live_files(self) -> str:
        """The part of `folder` that the sandbox sees as `LIVE_FILES`."""
        return f"{self.folder}/live"

    @cached_property
    def instance_folders(self) -> list[str]:
        """The folders of every instance of CortexFS, which no sandbox shows."""
        return workspace_paths.instance_folders(self.instance)

    def copy_at(self, path: str) -> "WorkspaceCopy | None":
        """Return the copy in whose folder a host path lies."""
        return next((copy for copy in self.copies if within(path, copy.folder)), None)

    def stored_at(self, path: str) -> str:
        """Return where the host has what the sandbox shows at that path, or "" if it is absent."""
        return self.copy.copy.stored_at(path) if self.copy else path
