"""The files of a sandbox's /ctx. They are copies, so none leads back to the mount."""

import os
from functools import cache, lru_cache

from cortexfs.abi.controls import AgentFile, ToolFile
from cortexfs.abi.policy import Right
from cortexfs.agents.definition import AgentDefinition, Permissions
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.sandbox.host_folders import new_folder
from cortexfs.sandbox.inner_root import GeneratedFolder
from cortexfs.service.instance import Instance
from cortexfs.tools.catalog import ToolObject

_OF_AGENT = (AgentFile.policy, AgentFile.model, AgentFile.system, AgentFile.limits)
_OF_TOOL = (ToolFile.description, ToolFile.schema, ToolFile.cap)


def granted_files(permissions: Permissions) -> dict[str, str]:
    """Return the files about agents and sessions, by their paths below /ctx."""
    agent = permissions.agent
    files = {f"agent/{agent.name}.d/policy": agent.text(AgentFile.policy)}
    for kind, name, _ in _readable(permissions.rights()):
        if kind == "agent":
            other = AgentDefinition.named(agent.instance, name)
            if other.exists():
                files |= {f"agent/{name}.d/{c.name}": other.text(c) for c in _OF_AGENT}
        elif name != "index":
            session = SessionDirectory.of(agent.instance, agent.name).session(name)
            folder = os.path.relpath(session.files.folder, agent.instance.root)
            if session.exists():
                for file in ("latest.md", "messages.jsonl"):
                    files[f"{folder}/{file}"] = session.files.read(file).decode(errors="replace")
    return files


@lru_cache(64)
def _readable(rights: frozenset[Right]) -> list[Right]:
    return [r for r in rights if r.kind in ("agent", "session") and r.permission == "read"]


def _tool_files(tool: ToolObject) -> dict[str, str]:
    """Return the files that show a tool. Its executable calls `tsh`."""
    files = {f"{tool.name}.d/{control.name}": tool.text(control) for control in _OF_TOOL}
    header = f"#!/bin/sh\n# cortexfs.object=tool\n# cortexfs.name={tool.name}\n"
    name = "" if tool.name == "tsh" else tool.name
    return files | {tool.name: f'{header}exec /ctx/bin/tsh {name} "$@"\n'}


class ShownTools:
    """The /ctx/tool of all of an agent's sandboxes, so that a new one does not pay for each tool.

    Sessions share it, so it shows what the policy grants, and not what one run was granted.
    """

    def __init__(self, instance: Instance, agent: str) -> None:
        self._agent = AgentDefinition.named(instance, agent)
        self._folder: GeneratedFolder | None = None
        self._version: object = None

    def update(self) -> str:
        """Bring the folder up to date, and return its path."""
        if not self._folder or not os.path.isdir(self._folder.path):
            self._folder = GeneratedFolder(new_folder(self._agent.instance, self._agent.name))
            self._version = None
        if (version := self._agent.tools_version()) != self._version:
            shown = map(_tool_files, self._agent.tools())
            self._folder.update({name: text for files in shown for name, text in files.items()})
            self._version = version
        return self._folder.path


shown_tools = cache(ShownTools)
