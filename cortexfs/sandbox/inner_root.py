"""The /ctx that a sandbox sees: a plain directory, generated from what policy grants."""

import os
import shlex
from contextlib import suppress

from cortexfs.host.files import replace
from cortexfs.host.python_commands import python_command

_FOLDERS = ("bin", "model", "agent", "tool", "home", "shared")


class GeneratedFolder:
    """A host folder whose files are all ours, and which sandboxes see read-only."""

    def __init__(self, path: str, fixed: dict[str, str] | None = None) -> None:
        """The folder always holds the files in `fixed`."""
        self.path = path
        self._fixed = fixed or {}
        self._written: dict[str, str] = {}
        self._is_seen = False

    def update(self, files: dict[str, str]) -> None:
        """Make the folder hold these files, by their relative paths, and no others."""
        files = files | self._fixed
        for name in self._written.keys() - files.keys():
            os.unlink(f"{self.path}/{name}")
            del self._written[name]
            if (above := os.path.dirname(name)).endswith(".d") or "/" in above:
                with suppress(OSError):
                    os.rmdir(f"{self.path}/{above}")
        changed = {name: text for name, text in files.items() if self._written.get(name) != text}
        for folder in set(map(os.path.dirname, changed)) - {""}:
            os.makedirs(f"{self.path}/{folder}", exist_ok=True)
        is_seen, self._is_seen = self._is_seen, True
        for name, text in changed.items():
            path, mode = f"{self.path}/{name}", 0o555 if text.startswith("#!") else 0o444
            if is_seen:
                replace(path, text.encode(), durable=False, mode=mode)
            else:  # No sandbox has the folder yet, and a rename would take as long again.
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                    file.write(text.encode())
            self._written[name] = text


def create(folder: str, python: list[str], path: list[str]) -> GeneratedFolder:
    """Make the folder that one sandbox sees as /ctx. `python` and `path` are how it runs tsh."""
    for name in _FOLDERS:
        os.makedirs(f"{folder}/{name}")
    tsh = shlex.join(python_command(python, path, "tsh.main"))
    return GeneratedFolder(
        folder, {"status": "ready\n", "bin/tsh": f'#!/bin/sh\nexec {tsh} "$@"\n'}
    )
