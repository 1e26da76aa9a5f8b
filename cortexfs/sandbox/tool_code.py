"""Copying the code of a user's tool into a sandbox, at its first call and after each edit.

A symlink among a tool's files is followed. If it leads to a second symlink, that one is followed
only within the same folder or into /usr.
"""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import TOOL_CODE_BYTES, too_large
from cortexfs.abi.names import fnv1a
from cortexfs.abi.paths import within
from cortexfs.sandbox.workspace_paths import resolve_once
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.protocol import TOOL_CODE, Invocation


def _files_below(folder: str, skipped: set[str]) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name in skipped:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from (f"{entry.name}/{n}" for n in _files_below(entry.path, {"__pycache__"}))
        else:
            yield entry.name


def _source(path: str, tool: ToolObject) -> str:
    """Resolve a tool's file. Its owner's link is trusted, but a second one may be an agent's."""
    real = os.path.realpath(path)
    if (
        real == resolve_once(path)
        or within(real, os.path.realpath(tool.folder))
        or within(real, "/usr")
    ):
        return real
    raise CtxError(
        "EACCES",
        f"{path} leads through a second symlink, which an agent could have made",
        f"if you mean {real!r}, link straight to that",
    )


def _copy(source: str, copy: str) -> None:
    handle = os.open(source, os.O_PATH)
    try:
        opened = f"/proc/self/fd/{handle}"
        if os.readlink(opened) != source or not stat.S_ISREG(os.fstat(handle).st_mode):
            raise CtxError("EAGAIN", f"{source} was replaced as it was copied", "try again")
        shutil.copyfile(opened, copy)
    finally:
        os.close(handle)


def _code_files(tool: ToolObject) -> dict[str, tuple[str, os.stat_result]]:
    """Return the files of a user's tool, by their names in the tool's folder."""
    skipped = {*tool.controls, "status", "log", "__pycache__"}
    paths = {name: f"{tool.folder}/{name}" for name in _files_below(tool.folder, skipped)}
    paths[os.path.basename(tool.code)] = tool.code
    found = {}
    for name, path in paths.items():
        with suppress(FileNotFoundError):
            if stat.S_ISREG((info := os.stat(path)).st_mode):
                found[name] = path, info
    return found


class ToolCode:
    """The host folder that one sandbox sees as TOOL_CODE. The `Sandbox` owns it."""

    def __init__(self, folder: str) -> None:
        os.mkdir(folder)
        self._folder = folder
        self._versions: dict[str, str] = {}

    def remove_unless(self, is_kept: Callable[[str], bool]) -> None:
        for name in [name for name in self._versions if not is_kept(name)]:
            shutil.rmtree(f"{self._folder}/{name}", ignore_errors=True)
            del self._versions[name]

    def copy(self, tool: ToolObject, invocation: Invocation) -> Invocation:
        """Copy a user's tool in, if it has changed, and point the invocation at the copy."""
        files, folder = _code_files(tool), f"{self._folder}/{tool.name}"
        marks = [(name, s.st_mtime_ns, s.st_ctime_ns, s.st_size) for name, (_, s) in files.items()]
        version = fnv1a(repr((tool.code, sorted(marks))))
        if self._versions.get(tool.name) != version:
            if sum(info.st_size for _, info in files.values()) > TOOL_CODE_BYTES:
                raise too_large(f"the folder of {tool.name}", TOOL_CODE_BYTES)
            self._versions[tool.name] = ""
            shutil.rmtree(folder, ignore_errors=True)
            for name, (path, info) in files.items():
                os.makedirs(os.path.dirname(copy := f"{folder}/{name}"), exist_ok=True)
                _copy(_source(path, tool), copy)
                os.chmod(copy, info.st_mode & 0o555 | 0o400)
            self._versions[tool.name] = version
        invocation.code = f"{TOOL_CODE}/{tool.name}/{os.path.basename(tool.code)}"
        invocation.version = version
        return invocation
