"""The tools that a session has loaded and pinned, and its settings. None of it grants anything.

Outside an agent, loads and pins last until the user leaves the prompt, and `loads` shows the
workers of all the user's agents.
"""

import os
from collections.abc import Sequence

from msgspec import Struct

from cortexfs.abi.controls import TSH_CONFIG, TshFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host.files import make_folders
from cortexfs.service.instance import Instance
from cortexfs.tools.catalog import ToolObject


def _config_files(instance: Instance) -> tuple[ToolObject, ToolObject]:
    """Return the instance's `tsh`, and the user's own, whose settings override it key by key."""
    shared, own = (ToolObject("tool", f"{folder}/tsh") for folder in instance.tool_folders())
    return shared, own


def default_config(instance: Instance) -> dict[str, int]:
    shared, own = _config_files(instance)
    config = TSH_CONFIG | shared.read(TshFile.config)
    return config | own.read(TshFile.config) if own.exists() else config


def config_text(config: dict[str, int]) -> str:
    return "\n".join(f"{key}={value}" for key, value in config.items())


def check_config(changes: dict[str, int]) -> None:
    for key, value in changes.items():
        try:
            TshFile.config.parse(f"{key}={value}")
        except CtxError as error:
            reason = error.cause.rpartition("): ")[2]
            raise invalid(f"bad input for tsh.config: {key}: {reason}") from None


def save_config(instance: Instance, changes: dict[str, int]) -> None:
    """Write settings to the instance's file if the user may, and otherwise to the user's own."""
    shared, own = _config_files(instance)
    tsh = shared if os.access(shared.folder, os.W_OK) and not own.exists() else own
    lines = tsh.text(TshFile.config).splitlines() if tsh.exists() else []
    unchanged = [line for line in lines if line.partition("=")[0].strip() not in changes]
    make_folders(tsh.folder)
    tsh.write(TshFile.config, "\n".join([*unchanged, config_text(changes)]))


class LoadedToolsState(Struct, omit_defaults=True):
    """`context/tools.json`: how a session differs from its agent's files."""

    loaded: list[str] = []
    """The loaded tools that are not pinned, with the least recently used first."""
    pins: dict[str, bool] = {}
    config: dict[str, int] = {}


class LoadedTools:
    """The rules for loading and pinning, over a state that the caller keeps and saves."""

    def __init__(
        self, state: LoadedToolsState, pins: Sequence[str], config: dict[str, int]
    ) -> None:
        """`pins` and `config` apply where `state` says nothing."""
        self.state = state
        self._pins = pins
        self._config = config
        self._trim()

    @property
    def config(self) -> dict[str, int]:
        return self._config | self.state.config

    @property
    def pinned(self) -> list[str]:
        pins = dict.fromkeys(self._pins, True) | self.state.pins
        return [name for name, pinned in pins.items() if pinned]

    def _trim(self) -> list[str]:
        pinned = self.pinned
        loaded = [name for name in self.state.loaded if name not in pinned]
        excess = max(0, len(loaded) + len(pinned) - self.config["max_loaded_tools"])
        self.state.loaded = loaded[excess:]
        return loaded[:excess]

    def load(self, name: str) -> list[str]:
        """Load a tool, and return those unloaded for it. If pins fill the room, that is itself."""
        self.state.loaded = [*(tool for tool in self.state.loaded if tool != name), name]
        return self._trim()

    def unload(self, name: str) -> None:
        if name in self.pinned:
            raise CtxError("EBUSY", f"{name} is pinned", f"first: unpin {name}")
        self.state.loaded = [tool for tool in self.state.loaded if tool != name]

    def pin(self, name: str) -> list[str]:
        limit = self.config["max_loaded_tools"]
        if name not in self.pinned and len(self.pinned) >= limit:
            cause = f"{len(self.pinned)} tools are pinned, and max_loaded_tools is {limit}"
            raise CtxError("ENOSPC", cause, "unpin one, or raise it with tsh.config")
        self.state.pins[name] = True
        return self._trim()

    def unpin(self, name: str) -> None:
        if name in self.pinned:
            self.state.pins[name] = False
            self.load(name)

    def configure(self, changes: dict[str, int]) -> None:
        self.state.config |= changes
        self._trim()
