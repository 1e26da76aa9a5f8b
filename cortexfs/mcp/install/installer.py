"""Install, refresh and remove the MCP servers in a folder of tools.

A server consists of a definition file, a tool object for each of its tools, and each user's private
folder with that user's keys and the server's cache.

A command such as `npx` or `uvx` runs one extra time to download its packages. That run has the
network but no keys. Of the project, it sees only the server's own folder or the files that its
command names. Later runs use the downloaded cache, unless the server has `--network`. These
commands trust the machine's CA certificates.
"""

import glob
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import trio

from cortexfs.abi.controls import Control, ToolFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.layout import MCP_SUFFIX, mcp_definition
from cortexfs.abi.text import one_line
from cortexfs.client.object_folders import names_in
from cortexfs.host import files
from cortexfs.mcp.client import server_definition
from cortexfs.mcp.client.sandbox import user_environment
from cortexfs.mcp.client.server_definition import ServerDefinition
from cortexfs.mcp.install import discovery, saved_data
from cortexfs.mcp.install.discovery import DiscoveredTool
from cortexfs.service.instance import Instance
from cortexfs.tools.catalog import ToolObject

Texts = dict[Control[Any], str]


@dataclass
class InstallReport:
    """What an install or a refresh did, for the command to print."""

    name: str
    keys: list[str]
    tools: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class InstallLocation:
    """A server's name in one folder of tools. The server need not be installed yet."""

    instance: Instance
    folder: str
    name: str

    @property
    def file(self) -> str:
        return mcp_definition(self.folder, self.name)

    def server(self) -> ServerDefinition:
        return server_definition.load(self.file)

    def _owns(self, tool: ToolObject) -> bool:
        with suppress(CtxError):
            return tool.kind == "mcp" and tool.code == self.file
        return False

    def tools(self) -> list[ToolObject]:
        """Return the tool objects that belong to this server."""
        names = (name for name in names_in(self.folder) if name.startswith(f"{self.name}."))
        return list(filter(self._owns, (ToolObject("tool", f"{self.folder}/{n}") for n in names)))

    def stored_keys(self, server: ServerDefinition) -> dict[str, str]:
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads(Path(server.private(self.instance), "keys.json").read_bytes()))
        return {}

    def _valid_tools(
        self, listed: list[dict[str, object]], report: InstallReport
    ) -> list[DiscoveredTool]:
        valid: dict[str, DiscoveredTool] = {}
        for entry in listed:
            try:
                offered = discovery.check_tool(self.name, entry)
                # Names must be unique, or a policy rule for one tool would also allow the other.
                folders = self.instance.tool_folders()
                others = (ToolObject("tool", f"{folder}/{offered.name}") for folder in folders)
                if offered.name in valid or any(t.exists() and not self._owns(t) for t in others):
                    raise CtxError("EEXIST", "another tool has that name")
                valid[offered.name] = offered
            except CtxError as error:
                name = one_line(f"{self.name}.{entry['name']}", 80)
                report.warnings.append(f"left out {name}: {one_line(error.cause, 300)}")
        return list(valid.values())

    def _valid_instructions(self, text: str, report: InstallReport) -> str:
        try:
            return discovery.check_instructions(text)
        except CtxError as error:
            report.warnings.append(f"left out the instructions of {self.name}: {error.cause}")
            return ""

    def _write(
        self, offered: DiscoveredTool, timeout: str, is_wrapper: bool, report: InstallReport
    ) -> None:
        tool = ToolObject("tool", f"{self.folder}/{offered.name}")
        texts: Texts = {ToolFile.description: offered.description, ToolFile.schema: offered.schema}
        report.tools.append(tool.name)
        cap = "direct readonly" if is_wrapper else "direct"
        if not tool.exists():
            # `direct` is safe here, because a call by the user also runs in a sandbox.
            ours: Texts = {ToolFile.entry: f"mcp {self.name}", ToolFile.cap: cap}
            tool.create(ours | texts | {ToolFile.timeout: timeout})
            report.added.append(tool.name)
            return
        if any(tool.text(control).strip() != text for control, text in texts.items()):
            report.changed.append(tool.name)
            for control, text in texts.items():
                tool.write(control, text)

    def install(
        self, server: ServerDefinition, keys: dict[str, str], directory: str
    ) -> InstallReport:
        """Ask the server for its tools, and install them.

        If the server fails, nothing is changed.
        """
        report, private = InstallReport(self.name, server.keys), server.private(self.instance)
        os.makedirs(mcp_folder := os.path.dirname(os.path.dirname(private)), 0o700, exist_ok=True)
        earlier = None
        with suppress(CtxError):
            earlier = self.server()
        may_write = os.access(self.file if earlier else self.folder, os.W_OK)
        if not may_write and not (earlier and earlier.private(self.instance) == private):
            raise CtxError("EACCES", f"you may not write {self.file}", "leave out --system")
        with _staging_folder(mcp_folder) as staging:
            # Start from an empty folder, so that nothing the server saved from an agent's files is
            # present when it runs with the network.
            write_keys(fresh := f"{staging}/new", keys)
            environment = user_environment(self.instance, directory)
            offer = trio.run(
                discovery.list_tools, self.instance, server, fresh, environment, report.warnings
            )
            valid = self._valid_tools(offer.tools, report)
            if not valid:
                cause = (
                    f"the MCP server {self.name} offers no {'usable ' if offer.tools else ''}tool"
                )
                raise CtxError("EIO", cause, "\n".join(report.warnings))
            before = earlier or server
            defined = os.stat(self.file).st_mtime_ns if earlier else 0
            report.warnings += saved_data.carry_over(
                before, before.private(self.instance), server, fresh, defined
            )
            for old in {private, before.private(self.instance)}:
                shutil.rmtree(old, ignore_errors=True)
            os.makedirs(os.path.dirname(private), 0o700, exist_ok=True)
            os.rename(fresh, private)
        if not may_write:
            # Another user installed it for everyone, so this user needed only keys and a cache.
            report.tools = [tool.name for tool in self.tools()]
            return report
        instructions = self._valid_instructions(offer.instructions, report)
        server = msgspec.structs.replace(server, instructions=instructions, wrappers=offer.wrappers)
        if earlier and earlier.instructions != instructions:
            report.changed.append("instructions")
        data = msgspec.json.format(msgspec.json.encode(server)) + b"\n"
        files.replace(self.file, data, durable=True, mode=0o644)
        timeout = "" if server.timeout == ServerDefinition("").timeout else f"{server.timeout:g}"
        for offered in valid:
            self._write(offered, timeout, offered.name.partition(".")[2] in offer.wrappers, report)
        for tool in self.tools():
            if tool.name not in report.tools:
                tool.remove()
                report.removed.append(tool.name)
            elif earlier and earlier.timeout != server.timeout:
                tool.write(ToolFile.timeout, timeout)
        return report

    def remove(self) -> None:
        for tool in self.tools():
            tool.remove()
        os.unlink(self.file)


def remove_private_files(instance: Instance, name: str) -> bool:
    """Remove this user's keys and files for a server. Return False if there were none."""
    _remove_stale_staging(mcp_folder := f"{instance.private()}/mcp")
    was_there = os.path.isdir(folder := f"{mcp_folder}/{server_definition.check_server_name(name)}")
    shutil.rmtree(folder, ignore_errors=True)
    return was_there


@contextmanager
def _staging_folder(parent: str) -> Iterator[str]:
    """Provide a temporary folder. It holds keys, so first remove any that killed commands left."""
    _remove_stale_staging(parent)
    with tempfile.TemporaryDirectory(dir=parent, prefix=f".{os.getpid()}-") as staging:
        yield staging


def _remove_stale_staging(parent: str) -> None:
    for name in glob.glob(".*-*", root_dir=parent):
        if not os.path.exists(f"/proc/{name[1:].partition('-')[0]}"):
            shutil.rmtree(f"{parent}/{name}", ignore_errors=True)


def write_keys(private: str, keys: dict[str, str]) -> None:
    os.makedirs(private, 0o700, exist_ok=True)
    files.replace(f"{private}/keys.json", json.dumps(keys).encode(), durable=True, mode=0o600)


def installed(instance: Instance) -> list[InstallLocation]:
    """Return the locations of all installed servers."""
    return [
        InstallLocation(instance, folder, entry[1:].removesuffix(MCP_SUFFIX))
        for folder in instance.tool_folders()
        for entry in sorted(os.listdir(folder))
        if entry.startswith(".") and entry.endswith(MCP_SUFFIX)
    ]


def existing(instance: Instance, name: str) -> InstallLocation:
    if location := next((other for other in installed(instance) if other.name == name), None):
        return location
    raise CtxError("ENOENT", f"there is no MCP server {name}", "list them with: ctx mcp ls")


def location_for(instance: Instance, name: str, system: bool) -> InstallLocation:
    """Return where to install a server. Raise if another folder has a server of that name."""
    location = InstallLocation(instance, instance.tool_folders()[0 if system else 1], name)
    for other in installed(instance):
        if other.name == name and other != location:
            remedy = f"choose another name, or first: ctx mcp rm {name}"
            raise CtxError("EEXIST", f"there is a server {name} in {other.folder}", remedy)
    return location
