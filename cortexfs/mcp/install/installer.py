"""The servers in a folder of tools: putting one there, and taking it away."""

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
from cortexfs.client.objects import names_in
from cortexfs.host import files
from cortexfs.mcp.client import definition
from cortexfs.mcp.client.definition import ServerDefinition
from cortexfs.mcp.client.sandbox import user_environment
from cortexfs.mcp.install import discovery
from cortexfs.service.instance import Instance
from cortexfs.tools.catalog import ToolObject

Texts = dict[Control[Any], str]


@dataclass
class InstallReport:
    name: str
    keys: list[str]
    tools: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class InstallLocation:
    instance: Instance
    folder: str
    name: str

    @property
    def file(self) -> str:
        return mcp_definition(self.folder, self.name)

    def server(self) -> ServerDefinition:
        return definition.load(self.file)

    def _owns(self, tool: ToolObject) -> bool:
        with suppress(CtxError):
            return tool.kind == "mcp" and tool.code == self.file
        return False

    def tools(self) -> list[ToolObject]:
        names = (name for name in names_in(self.folder) if name.startswith(f"{self.name}."))
        return list(filter(self._owns, (ToolObject("tool", f"{self.folder}/{n}") for n in names)))

    def stored_keys(self, server: ServerDefinition) -> dict[str, str]:
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads(Path(server.private(self.instance), "keys.json").read_bytes()))
        return {}

    def _judged(
        self, listed: list[dict[str, object]], report: InstallReport
    ) -> list[discovery.DiscoveredTool]:
        sound: dict[str, discovery.DiscoveredTool] = {}
        for one in listed:
            try:
                offer = discovery.judge(self.name, one)
                # Else a rule for it would also allow the other.
                others = (
                    ToolObject("tool", f"{f}/{offer.name}") for f in self.instance.tool_folders()
                )
                if offer.name in sound or any(t.exists() and not self._owns(t) for t in others):
                    raise CtxError("EEXIST", "another tool has that name")
                sound[offer.name] = offer
            except CtxError as error:
                name = one_line(f"{self.name}.{one['name']}", 80)
                report.warnings.append(f"left out {name}: {one_line(error.cause, 300)}")
        return list(sound.values())

    def _write(self, offer: discovery.DiscoveredTool, timeout: str, report: InstallReport) -> None:
        tool = ToolObject("tool", f"{self.folder}/{offer.name}")
        said: Texts = {ToolFile.description: offer.description, ToolFile.schema: offer.schema}
        report.tools.append(tool.name)
        if not tool.exists():
            # `direct` gives nothing away: a person's call runs in a sandbox too.
            ours: Texts = {ToolFile.entry: f"mcp {self.name}", ToolFile.cap: "direct"}
            tool.create(ours | said | {ToolFile.timeout: timeout})
            report.added.append(tool.name)
            return
        if any(tool.text(control).strip() != text for control, text in said.items()):
            report.changed.append(tool.name)
            for control, text in said.items():
                tool.write(control, text)

    def stock(
        self, server: ServerDefinition, keys: dict[str, str], directory: str
    ) -> InstallReport:
        """Ask the server for its tools and write them. If it fails, nothing has changed."""
        report, private = InstallReport(self.name, server.keys), server.private(self.instance)
        os.makedirs(all_own := os.path.dirname(os.path.dirname(private)), 0o700, exist_ok=True)
        earlier = None
        with suppress(CtxError):
            earlier = self.server()
        is_mine = os.access(self.file if earlier else self.folder, os.W_OK)
        if not is_mine and server != earlier:
            raise CtxError("EACCES", f"you may not write {self.file}", "leave out --system")
        with _spare_folder(all_own) as spare:
            # A new folder, so that nothing which it wrote among an agent's files goes online.
            write_keys(fresh := f"{spare}/new", keys)
            setting = user_environment(self.instance, directory)
            listed = trio.run(
                discovery.listing, self.instance, server, fresh, setting, report.warnings
            )
            sound = self._judged(listed, report)
            if not sound:
                cause = f"the MCP server {self.name} offers no tool" + " that is fit" * bool(listed)
                raise CtxError("EIO", cause, "\n".join(report.warnings))
            if server.sealed and os.path.isdir(f"{private}/home"):
                os.rename(f"{fresh}/home", f"{spare}/home")
                os.rename(f"{private}/home", f"{fresh}/home")
            for old in {private, (earlier or server).private(self.instance)}:
                shutil.rmtree(old, ignore_errors=True)
            os.makedirs(os.path.dirname(private), 0o700, exist_ok=True)
            os.rename(fresh, private)
        if not is_mine:
            # Another user added it for everyone. This one has needed only their keys and cache.
            report.tools = [tool.name for tool in self.tools()]
            return report
        files.replace(
            self.file,
            msgspec.json.format(msgspec.json.encode(server)) + b"\n",
            durable=True,
            mode=0o644,
        )
        timeout = f"{server.timeout:g}" * (server.timeout != ServerDefinition("").timeout)
        for offer in sound:
            self._write(offer, timeout, report)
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


def forget(instance: Instance, name: str) -> bool:
    """Remove this user's keys and files for a server. False if there were none."""
    _remove_spares(all_own := f"{instance.private()}/mcp")
    was_there = os.path.isdir(folder := f"{all_own}/{definition.check_server_name(name)}")
    shutil.rmtree(folder, ignore_errors=True)
    return was_there


@contextmanager
def _spare_folder(above: str) -> Iterator[str]:
    """It holds keys, so one that a killed command has left is removed by the next."""
    _remove_spares(above)
    with tempfile.TemporaryDirectory(dir=above, prefix=f".{os.getpid()}-") as spare:
        yield spare


def _remove_spares(above: str) -> None:
    for name in glob.glob(".*-*", root_dir=above):
        if not os.path.exists(f"/proc/{name[1:].partition('-')[0]}"):
            shutil.rmtree(f"{above}/{name}", ignore_errors=True)


def write_keys(private: str, keys: dict[str, str]) -> None:
    os.makedirs(private, 0o700, exist_ok=True)
    files.replace(f"{private}/keys.json", json.dumps(keys).encode(), durable=True, mode=0o600)


def places(instance: Instance) -> list[InstallLocation]:
    return [
        InstallLocation(instance, folder, entry[1:].removesuffix(MCP_SUFFIX))
        for folder in instance.tool_folders()
        for entry in sorted(os.listdir(folder))
        if entry.startswith(".") and entry.endswith(MCP_SUFFIX)
    ]


def existing(instance: Instance, name: str) -> InstallLocation:
    if place := next((one for one in places(instance) if one.name == name), None):
        return place
    raise CtxError("ENOENT", f"there is no MCP server {name}", "list them with: ctx mcp ls")


def place_for(instance: Instance, name: str, system: bool) -> InstallLocation:
    place = InstallLocation(instance, instance.tool_folders()[not system], name)
    for other in places(instance):
        if other.name == name and other != place:
            remedy = f"choose another name, or first: ctx mcp rm {name}"
            raise CtxError("EEXIST", f"there is a server {name} in {other.folder}", remedy)
    return place
