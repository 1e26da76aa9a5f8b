"""Bring the user's own set-up of a coding agent into its sandbox, without its credentials.

Instructions, skills and scripts are shown read-only. A settings file is never shown: it is read
here, and the program gets what is left once everything that may hold a key has been taken out.

Hooks and the status line run inside, and the scripts in the user's home that they name are shown
for that.
"""

import glob
import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import MIB
from cortexfs.abi.secret_vocabulary import is_secret_setting
from cortexfs.abi.text import one_line
from cortexfs.adapters.settings_formats import format_of
from cortexfs.host import files
from cortexfs.memory.masking import mask
from cortexfs.sandbox.spec import SandboxSpec
from cortexfs.sandbox.toolchains import toolchain_mounts
from cortexfs.sandbox.toolchains.host_view import HostView
from cortexfs.service.instance import user_home

_MAX_HOME_FILES = 300
_MAX_DEPTH = 20
_MAX_LISTED = 12
# At any depth, these hold values that only their names could tell from keys.
_VARIABLES = ("env", "environment", "set", "headers", "http_headers")
_SCRIPT = re.compile(r".*\.(sh|bash|py|[cm]?[jt]s|rb|pl)")

# Gets a setting's key and text. Returns the text for the sandbox, or None to leave it out.
Rewrite = Callable[[str, str], str | None]


def table(value: Any) -> dict[str, Any]:
    """Return a value of a settings file that should be a table, or an empty one."""
    return value if isinstance(value, dict) else {}


class UserSetup:
    """What one start of a program takes from the user's home. It is filled in a thread."""

    def __init__(self, spec: SandboxSpec) -> None:
        self.spec = spec
        self.settings: dict[str, Any] = {}
        self.model = ""
        self.plugins: list[str] = []
        self.servers: dict[str, str] = {}
        """The file that lists each of the user's MCP servers, by its name."""
        self.left_out: list[str] = []
        writable = [spec.session.workspace, *spec.instance_folders]
        writable += [os.path.realpath(m.source) for m in spec.policy.mounts if m.writable]
        self._given_home = spec.session.variables.get("HOME") or user_home()
        self._view = HostView(self._given_home, filter(None, writable))
        self._may_read = bool(spec.policy.access("mount", "toolchain"))
        self.home = self._view.home

    def _resolve(self, name: str) -> str:
        return self._view.resolve(os.path.join(self.home, name)) if self._may_read else ""

    def show(self, name: str) -> str:
        """Show a file or folder, and return its real path, or "" if a rule forbids that."""
        real = self._resolve(name)
        if not (real and self._view.show(real)):
            return ""
        if not os.path.isabs(name):
            toolchain_mounts.link_in_home(self.spec, name, real, renew=True)
        return real

    def show_matching(self, patterns: Iterable[str]) -> None:
        names = [name for p in patterns for name in sorted(glob.glob(p, root_dir=self.home))]
        for name in names[:_MAX_HOME_FILES]:
            self.show(name)

    def show_text(self, name: str) -> str:
        """Like `show`, for a file that must hold no secret."""
        real = self._resolve(name)
        if real and os.path.isfile(real):
            text = files.read_head(real, MIB)
            if "\0" in text or mask(text) == text:
                return self.show(name)
        return ""

    def show_scripts(self, patterns: Iterable[str]) -> None:
        names = [name for p in patterns for name in sorted(glob.glob(p, root_dir=self.home))]
        for name in names[:_MAX_HOME_FILES]:
            if os.path.isfile(f"{self.home}/{name}") and not self.show_text(name):
                self.left_out.append(f"~/{name}")

    def with_scripts(self, command: str) -> str:
        """Show the scripts in the user's home that a command names, and make it name those."""

        def shown(found: re.Match[str]) -> str:
            path = f"{self.home}/{found[1]}"
            if not (os.path.isfile(path) and (os.access(path, os.X_OK) or _SCRIPT.fullmatch(path))):
                return found[0]
            if not (real := self.show_text(os.path.normpath(path))):
                self.left_out.append(f"~/{found[1]}")
            return real if real and re.fullmatch(r"[\w./@+-]+", real) else found[0]

        homes = "|".join(map(re.escape, ("~", "$HOME", "${HOME}", self._given_home, self.home)))
        return re.sub(rf"""(?<![\w/.])(?:{homes})/([^\s"';|&<>()]+)""", shown, command)

    def texts(self, pattern: str) -> list[str]:
        """Return the content of these files, less each line that holds a secret."""
        found = []
        for name in sorted(glob.glob(pattern, root_dir=self.home))[:_MAX_HOME_FILES]:
            real = self._resolve(name)
            lines = files.read_head(real, MIB).splitlines() if real else []
            kept = [line for line in lines if mask(line) == line]
            if kept != lines or not real:
                self.left_out.append(f"a part of ~/{name}" if real else f"~/{name}")
            found.append("".join(f"{line}\n" for line in kept))
        return found

    def read(self, name: str) -> dict[str, Any]:
        """Return a settings file, or nothing if it is missing or an agent could have written it."""
        if not os.path.exists(f"{self.home}/{name}"):
            return {}
        try:
            if not (real := self._resolve(name)):
                why = "an agent may write it" if self._may_read else "no `mount:toolchain read`"
                self.left_out.append(f"~/{name} ({why})")
                return {}
            text = files.read_text(real)
            try:
                return table(json.loads(text))  # Far quicker than the parser that takes comments.
            except ValueError:
                return table(format_of(name).load(text))
        except (CtxError, OSError, ValueError, RecursionError):
            self.left_out.append(f"~/{name} (it cannot be parsed)")
            return {}

    def keep(
        self, settings: dict[str, Any], refused: Collection[str], rewrite: Rewrite | None = None
    ) -> None:
        """Take these settings, but for the keys in `refused` and whatever looks like a secret."""
        for key, value in settings.items():
            kept = None if key in refused else self._cleaned(value, [key], rewrite)
            if kept is not None:
                self.settings[key] = kept
            elif value:
                self.left_out.append(key)

    def _cleaned(self, value: Any, path: list[str], rewrite: Rewrite | None) -> Any:
        """Return a value without its secrets, or None if it makes no sense without them."""
        key = path[-1]
        if len(path) > _MAX_DEPTH or (key in _VARIABLES and isinstance(value, dict)):
            return None
        if isinstance(value, str):
            if mask(value) != value or is_secret_setting(key, value):
                return None
            if key in ("command", "notify"):
                return self.with_scripts(value)
            return rewrite(key, value) if rewrite else value
        if isinstance(value, list):
            items = [self._cleaned(item, [*path, key], rewrite) for item in value]
            if None in items and key in ("command", "notify", "args"):
                return None
            if None in items:
                self.left_out.append(f"an entry of {'.'.join(dict.fromkeys(path))}")
            return [item for item in items if item is not None]
        if isinstance(value, dict):
            given = {name: item for name, item in value.items() if item is not None}
            kept = {
                name: self._cleaned(item, [*path, name], rewrite) for name, item in given.items()
            }
            lost = [name for name, item in kept.items() if item is None]
            if (lost and {"command", "url"} & given.keys()) or any(mask(k) != k for k in given):
                return None
            self.left_out += [".".join([*dict.fromkeys(path), name]) for name in lost]
            return {name: item for name, item in kept.items() if item is not None}
        return value if isinstance(value, int | float) else None

    def finish(self) -> None:
        self._view.links.clear()
        self.spec.steps += self._view.steps()

    def notice(self, served: Collection[str]) -> str:
        """Say in one line what was left out, and how to bring it. Returns "" if nothing was."""
        agent, parts = self.spec.policy.agent, []
        if names := list(dict.fromkeys(self.left_out)):
            listed = ", ".join(names[:_MAX_LISTED]) + (", …" if names[_MAX_LISTED:] else "")
            env = f"{self.spec.instance.root}/agent/{agent}.d/env"
            parts.append(f"{listed} (set variables in {env}, and the rest inside the program)")
        missing = {name: file for name, file in self.servers.items() if name not in served}
        if missing:
            file = next(iter(missing.values()))
            source = "NAME -- COMMAND" if file.endswith(".toml") else f"--from ~/{file}"
            parts.append(
                f"the MCP servers {', '.join(missing)} (ctx mcp add --allow {agent} {source})"
            )
        return one_line(mask(f"left out of your set-up: {'; '.join(parts)}"), 900) if parts else ""
