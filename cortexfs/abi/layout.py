"""Classify the paths below the mount's root, from their names alone."""

from enum import StrEnum
from typing import Any, NamedTuple

from cortexfs.abi.controls import TABLES, Control
from cortexfs.abi.names import ALIASES, is_name

MCP_SUFFIX = ".mcp"
ROOT_ENTRIES = ("status", "bin", "model", "agent", "tool", "home", "shared")
PROGRAMS = ("ctx", "ctxterm", "tsh")
HOME_FOLDERS = ("model", "tool", "agent", "memory", "skill")
# The folder of a provider's control files. No model collides, as a name cannot start with a dot.
PROVIDER_FOLDER = ".d"

# An unlisted attribute of the root, whose value changes whenever a folder of tools may have.
TOOLS_VERSION = "user.cortexfs.tools-version"
# An unlisted attribute of a folder, with a count after it: the last names of its Markdown files.
# A listing costs the mount a lookup of each entry, which is slow for years of finished jobs.
LAST_RECORDS = "user.cortexfs.last-records."
MAX_LAST_RECORDS = 250

_REPORTS = {"provider": (), "agent": ("status", "pid")}


class Kind(StrEnum):
    """The role of a path in the mount. PLAIN is an ordinary file or folder."""

    ROOT = "root"
    BIN = "bin"
    PROGRAM = "program"
    HOMES = "homes"
    HOME = "home"
    SHARED = "shared"
    MODELS = "models"
    PROVIDER = "provider"
    COLLECTION = "collection"
    ALIAS = "alias"
    EXECUTABLE = "executable"
    SOCKET = "socket"
    CONTROLS = "controls"
    CONTROL = "control"
    REPORT = "report"
    LOG = "log"
    PLAIN = "plain"


class PathInfo(NamedTuple):
    """What a path is, and which object it belongs to."""

    kind: Kind
    family: str = ""
    """The type of the object that the path belongs to: provider, model, agent or tool."""
    object: str = ""
    """That object's path below the root, such as agent/coder."""
    name: str = ""

    @property
    def controls(self) -> dict[str, Control[Any]]:
        is_tsh = self.family == "tool" and self.object.endswith("/tsh")
        return TABLES["tsh" if is_tsh else self.family]

    @property
    def reports(self) -> tuple[str, ...]:
        """The names of the read-only files that the mount generates in the object's folder."""
        return _REPORTS.get(self.family, ("status",))

    @property
    def label(self) -> str:
        """The word that `user.cortexfs.kind` and `ctx file type` give for this path."""
        return self.family if self.kind is Kind.EXECUTABLE else self.kind.value


PLAIN = PathInfo(Kind.PLAIN)
_TOP = {
    "status": PathInfo(Kind.REPORT, name="status"),
    "bin": PathInfo(Kind.BIN),
    "model": PathInfo(Kind.MODELS),
    "agent": PathInfo(Kind.COLLECTION, "agent"),
    "tool": PathInfo(Kind.COLLECTION, "tool"),
    "home": PathInfo(Kind.HOMES),
    "shared": PathInfo(Kind.SHARED),
}


def classify(parts: tuple[str, ...]) -> PathInfo:
    """Return what the path is, or would be if it existed."""
    info = PathInfo(Kind.ROOT)
    for depth, name in enumerate(parts):
        info = child(info, "/".join(parts[:depth]), name)
        if info is PLAIN:
            break
    return info


def child(parent: PathInfo, folder: str, name: str) -> PathInfo:
    """Classify the entry `name` of `parent`, whose path is `folder`."""
    match parent.kind:
        case Kind.ROOT:
            return _TOP.get(name, PLAIN)
        case Kind.BIN if name in PROGRAMS:
            return PathInfo(Kind.PROGRAM, name=name)
        case Kind.HOMES:
            return PathInfo(Kind.HOME, name=name)
        case Kind.HOME if name in ("model", "tool"):
            return _TOP[name]
        case Kind.MODELS if name in ALIASES:
            return PathInfo(Kind.ALIAS, name=name)
        case Kind.MODELS if is_name(name):
            return PathInfo(Kind.PROVIDER, "model")
        case Kind.PROVIDER if name == PROVIDER_FOLDER:
            return PathInfo(Kind.CONTROLS, "provider", folder)
        case Kind.PROVIDER | Kind.COLLECTION:
            return _member(parent.family, folder, name)
        case Kind.CONTROLS if name in parent.controls:
            # The table's own string is shared by the nodes of all objects.
            return parent._replace(kind=Kind.CONTROL, name=parent.controls[name].name)
        case Kind.CONTROLS if name in parent.reports:
            return parent._replace(kind=Kind.REPORT, name=name)
        case Kind.CONTROLS if name == "log":
            return parent._replace(kind=Kind.LOG, name=name)
    return PLAIN


def _member(family: str, folder: str, entry: str) -> PathInfo:
    for suffix, kind in (("", Kind.EXECUTABLE), (".d", Kind.CONTROLS), (".sock", Kind.SOCKET)):
        name = entry.removesuffix(suffix)
        if is_name(name) and not (kind is Kind.SOCKET and family == "tool"):
            return PathInfo(kind, family, f"{folder}/{name}", name)
    return PLAIN


def controls_folder(family: str, path: str) -> str:
    """Return the folder that holds the control files of the object at `path`."""
    return f"{path}/{PROVIDER_FOLDER}" if family == "provider" else f"{path}.d"


def mcp_definition(folder: str, server: str) -> str:
    """Return the path of the file that defines an MCP server, in a folder of tools."""
    return f"{folder}/.{server}{MCP_SUFFIX}"
