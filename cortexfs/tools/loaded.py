"""The tools that a session has loaded and pinned, and its settings. None of it grants anything."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from cortexfs.abi.controls import TSH_CONFIG, TshFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.service.instance import Instance
from cortexfs.tools.catalog import ToolObject


def config_files(instance: Instance) -> tuple[ToolObject, ToolObject]:
    """The instance's, and the user's own, which overrides it key by key."""
    shared, own = (ToolObject("tool", f"{folder}/tsh") for folder in instance.tool_folders())
    return shared, own


def default_config(instance: Instance) -> dict[str, int]:
    shared, own = config_files(instance)
    config = TSH_CONFIG | shared.read(TshFile.config)
    return config | own.read(TshFile.config) if own.exists() else config


def config_text(config: dict[str, int]) -> str:
    return "\n".join(f"{key}={value}" for key, value in config.items())


class LoadedToolsState(Struct, omit_defaults=True):
    """`context/tools.json`: how a session differs from its agent's files."""

    loaded: list[str] = []
    """Those that are not pinned, the least recently used first."""
    pins: dict[str, bool] = {}
    config: dict[str, int] = {}


class LoadedTools:
    def __init__(
        self, choices: LoadedToolsState, pins: Sequence[str], config: dict[str, int]
    ) -> None:
        """`pins` and `config` hold where `choices` says nothing."""
        self.choices = choices
        self._pins = pins
        self._config = config
        self._trim()

    @property
    def config(self) -> dict[str, int]:
        return self._config | self.choices.config

    @property
    def pinned(self) -> list[str]:
        pins = dict.fromkeys(self._pins, True) | self.choices.pins
        return [name for name, pinned in pins.items() if pinned]

    def _trim(self) -> list[str]:
        pinned = self.pinned
        loaded = [name for name in self.choices.loaded if name not in pinned]
        excess = max(0, len(loaded) + len(pinned) - self.config["max_loaded_tools"])
        self.choices.loaded = loaded[excess:]
        return loaded[:excess]

    def load(self, name: str) -> list[str]:
        """Returns the tools that were unloaded for it: itself, if pins take all the room."""
        self.choices.loaded = [*(one for one in self.choices.loaded if one != name), name]
        return self._trim()

    def unload(self, name: str) -> None:
        if name in self.pinned:
            raise CtxError("EBUSY", f"{name} is pinned", f"first: unpin {name}")
        self.choices.loaded = [one for one in self.choices.loaded if one != name]

    def pin(self, name: str) -> list[str]:
        most = self.config["max_loaded_tools"]
        if name not in self.pinned and len(self.pinned) >= most:
            cause = f"{len(self.pinned)} tools are pinned, and max_loaded_tools is {most}"
            raise CtxError("ENOSPC", cause, "unpin one, or raise it with tsh.config")
        self.choices.pins[name] = True
        return self._trim()

    def unpin(self, name: str) -> None:
        if name in self.pinned:
            self.choices.pins[name] = False
            self.load(name)

    def configure(self, given: dict[str, Any]) -> None:
        changes = {}
        for key, value in given.items():
            if key not in TSH_CONFIG:
                fields = ", ".join(TSH_CONFIG)
                raise invalid(
                    f"bad input for tsh.config: no key {key[:40]!r}", f"it takes: {fields}"
                )
            try:
                if value is not None:
                    changes[key] = TshFile.config.parse(f"{key}={value}")[key]
            except CtxError as error:
                reason = error.cause.rpartition("): ")[2]
                raise invalid(f"bad input for tsh.config: {key}: {reason}") from None
        self.choices.config |= changes
        self._trim()
