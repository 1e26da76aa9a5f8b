"""The files of a sandbox's /ctx. They are copies, so none leads back to the mount."""

import os
from contextlib import suppress
from functools import cache, lru_cache

import msgspec

from cortexfs.abi.controls import AgentFile, ToolFile
from cortexfs.abi.names import socket_key
from cortexfs.abi.policy import Right
from cortexfs.agents.definition import AgentDefinition, Permissions
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.host import files
from cortexfs.sandbox.host_folders import new_folder
from cortexfs.sandbox.inner_root import GeneratedFolder
from cortexfs.service.instance import Instance
from cortexfs.tools.catalog import ToolObject

_OF_AGENT = (AgentFile.policy, AgentFile.model, AgentFile.system, AgentFile.limits)
_OF_TOOL = (ToolFile.description, ToolFile.schema, ToolFile.cap)


def granted_files(permissions: Permissions) -> dict[str, str]:
    """Return the files about agents and sessions, by their paths below /ctx."""
    agent = permissions.agent
    shown = {f"agent/{agent.name}.d/policy": agent.text(AgentFile.policy)}
    for kind, name, _ in _readable(permissions.rights()):
        if kind == "agent":
            other = AgentDefinition.named(agent.instance, name)
            if other.exists():
                shown |= {f"agent/{name}.d/{c.name}": other.text(c) for c in _OF_AGENT}
        elif name != "index":
            session = SessionDirectory.of(agent.instance, agent.name).session(name)
            folder = os.path.relpath(session.files.folder, agent.instance.root)
            if session.exists():
                for file in ("latest.md", "messages.jsonl"):
                    shown[f"{folder}/{file}"] = session.files.read(file).decode(errors="replace")
    return shown


@lru_cache(64)
def _readable(rights: frozenset[Right]) -> list[Right]:
    return [r for r in rights if r.kind in ("agent", "session") and r.permission == "read"]


def _tool_files(tool: ToolObject) -> dict[str, str]:
    """Return the files that show a tool. Its executable calls `tsh`."""
    shown = {f"{tool.name}.d/{control.name}": tool.text(control) for control in _OF_TOOL}
    header = f"#!/bin/sh\n# cortexfs.object=tool\n# cortexfs.name={tool.name}\n"
    name = "" if tool.name == "tsh" else tool.name
    return shown | {tool.name: f'{header}exec /ctx/bin/tsh {name} "$@"\n'}


class ShownTools:
    """The /ctx/tool of all of an agent's sandboxes, so that a new one does not pay for each tool.

    Sessions share it, so it shows what the policy grants, and not what one run was granted.
    """

    def __init__(self, instance: Instance, agent: str) -> None:
        self._agent = AgentDefinition.named(instance, agent)
        self._folder: GeneratedFolder | None = None
        self._version = ""

    def _texts(self, version: str) -> dict[str, str]:
        """Return the files. They are kept for the next runtime, as reading them slows a wake."""
        key = socket_key(f"agent/{self._agent.name}")
        path = f"{self._agent.instance.status_folder()}/{key}.tools"
        with suppress(OSError, msgspec.DecodeError):
            kept = msgspec.json.decode(files.read(path) or b"", type=tuple[str, dict[str, str]])
            if kept[0] == version:
                return kept[1]
        texts: dict[str, str] = {}
        for tool in self._agent.tools():
            texts |= _tool_files(tool)
        with suppress(OSError):
            files.replace(path, msgspec.json.encode((version, texts)), durable=False, mode=0o600)
        return texts

    def update(self) -> str:
        """Bring the folder up to date, and return its path."""
        if not self._folder or not os.path.isdir(self._folder.path):
            self._folder = GeneratedFolder(new_folder(self._agent.instance, self._agent.name))
            self._version = ""
        if (version := self._agent.tools_version()) != self._version:
            self._folder.update(self._texts(version))
            self._version = version
        return self._folder.path


shown_tools = cache(ShownTools)
