"""What a sandbox shows, as data."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cortexfs.abi.mounts import Mount, within
from cortexfs.abi.policy import NETWORK, Right

WORKSPACE = "/workspace"
HOME = "/home/agent"


def on_host(path: str, workspace: str) -> str:
    """Map a path below /workspace to the host. The host's workspace may be below /workspace too."""
    is_alias = workspace and within(path, WORKSPACE) and not within(path, workspace)
    return workspace + path.removeprefix(WORKSPACE) if is_alias else path


@dataclass(frozen=True)
class SandboxPolicy:
    """Everything that an agent's control files and policy say about its sandbox."""

    agent: str
    rights: frozenset[Right]
    mounts: tuple[Mount, ...] = ()
    hide: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    root: str = ""
    tools: tuple[str, ...] = ()
    """The folders of its tools, which the runtime trusts."""

    def access(self, kind: str, name: str) -> Literal["write", "read", ""]:
        if Right(kind, name, "write") in self.rights:
            return "write"
        return "read" if Right(kind, name, "read") in self.rights else ""

    @property
    def network(self) -> bool:
        return NETWORK in self.rights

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
        )


@dataclass(frozen=True)
class SessionEnvironment:
    """Everything that a session says about its sandbox. None of it grants anything."""

    workspace: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    """The caller's variables that tell where its toolchains are."""
    persistent_home: bool = True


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


Step = Bind | Symlink | Tmpfs


class Protection(NamedTuple):
    """A host path that is protected wherever a bind would show it."""

    path: str
    how: Literal["readonly", "hide-folder", "hide-file"]


@dataclass
class SandboxSpec:
    """The mounts, protections and variables of one sandbox. It is built for one start."""

    steps: list[Step] = field(default_factory=list)
    protections: list[Protection] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    network: bool = False
    blank_file: str = "/dev/null"
    """The host file that is shown in place of a hidden one."""
