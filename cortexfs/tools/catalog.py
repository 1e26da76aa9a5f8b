"""Finding tools on a path of folders. This runs none of their code."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from cortexfs.abi.controls import ToolFile
from cortexfs.abi.layout import TOOLS_VERSION, mcp_definition
from cortexfs.abi.messages import Function
from cortexfs.abi.names import fnv1a, is_name
from cortexfs.client.object_folders import names_in
from cortexfs.client.objects import Object
from cortexfs.host.file_versions import FileVersions, remembered
from cortexfs.service.instance import Instance
from cortexfs.tools.protocol import Invocation

# The one function that a model always has, so that its declared tools need never change.
TSH = Function(
    "tsh",
    'Run another tool by name. For its schema, run "load" with {"name": TOOL}.',
    {
        "type": "object",
        "properties": {
            "tool": {"type": "string", "description": "Its name."},
            "input": {"type": "object", "description": "Its arguments, by name."},
        },
        "required": ["tool"],
    },
)


class ToolObject(Object):
    """The control files of one tool, as a client of the mount reads them. It keeps no state."""

    def has(self, cap: str) -> bool:
        return cap in self.read(ToolFile.cap)

    def function(self) -> Function:
        return Function(self.name, self.read(ToolFile.description), self.read(ToolFile.schema))

    @property
    def kind(self) -> str:
        """The first word of its `entry` file, which selects its executor."""
        entry = self.read(ToolFile.entry)
        return entry[0] if entry else "exec"

    @property
    def shipped(self) -> bool:
        return self.kind in ("core", "runtime")

    @property
    def code(self) -> str:
        """A shipped tool's module name, an MCP server's definition, or the file to run."""
        entry = self.read(ToolFile.entry)
        if entry is None:
            return self.path
        if entry[0] == "mcp":
            return mcp_definition(os.path.dirname(self.path), entry[1])
        return entry[1] if self.shipped else f"{self.folder}/{entry[1]}"

    def invocation(self, given: dict[str, Any], cwd: str) -> Invocation:
        invocation = Invocation(self.name, self.kind, self.code, given, cwd)
        if not self.shipped:
            invocation.timeout = self.read(ToolFile.timeout)
        if self.kind in ("exec", "mcp"):
            invocation.schema = self.read(ToolFile.schema)
        return invocation


def expand(instance: Instance, folders: Iterable[str]) -> list[str]:
    """Expand the variables in the folders of an agent's `path` file, for the calling user."""
    root, home = instance.root, instance.home()
    return [path.replace("$CTX_ROOT", root, 1).replace("$CTX_HOME", home, 1) for path in folders]


def search_path(instance: Instance) -> list[str]:
    """Return the folders in which the user's commands look: CTX_PATH, and never PATH."""
    named = [folder for folder in os.environ.get("CTX_PATH", "").split(":") if folder]
    return named or [*instance.tool_folders()]


def _mount_version(instance: Instance, folder: str) -> bytes:
    """Return the mount's count of changes to a folder, or a new value if it does not keep one."""
    if folder in instance.tool_folders() and not os.path.islink(folder):
        with suppress(OSError):
            return os.getxattr(instance.root, TOOLS_VERSION)
    return os.urandom(8)


def _links(folder: str, versions: FileVersions) -> list[str]:
    versions.add(folder)
    # Any other failure may pass, and must not be remembered as a folder without links.
    absent = FileNotFoundError, NotADirectoryError, PermissionError
    with suppress(*absent), os.scandir(folder) as entries:
        return [e.path for e in entries if e.name.endswith(".d") and e.is_symlink()]
    return []


def links_in(instance: Instance, folder: str) -> list[str]:
    """Return the tools of a folder whose `.d` is a link."""
    if folder not in instance.tool_folders():
        return _links(folder, FileVersions())
    # Listing the machine's tools takes the mount some milliseconds.
    return remembered(f"{instance.status_folder()}/links-{fnv1a(folder)}", partial(_links, folder))


def version(instance: Instance, folders: Iterable[str]) -> str:
    """Return a string that equals an earlier one only if no tool in these folders has changed.

    Only the mount can tell that cheaply. With a tool that is kept elsewhere, it equals no other.
    """
    versions = [(folder, _mount_version(instance, folder)) for folder in folders]
    has_links = any(links_in(instance, folder) for folder, _ in versions)
    return os.urandom(8).hex() if has_links else repr(versions)


def find(folders: Iterable[str], name: str) -> ToolObject | None:
    found = (ToolObject("tool", f"{folder}/{name}") for folder in folders)
    return next((tool for tool in found if tool.exists()), None) if is_name(name) else None


def all_tools(folders: Iterable[str]) -> list[ToolObject]:
    """Return all tools, sorted by name. A tool hides those of its name in later folders."""
    found: dict[str, ToolObject] = {}
    for folder in folders:
        for name in names_in(folder):
            found.setdefault(name, ToolObject("tool", f"{folder}/{name}"))
    return [found[name] for name in sorted(found)]
