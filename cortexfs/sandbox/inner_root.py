"""The /ctx that a sandbox sees: a plain directory, generated from what policy grants."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress

from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import TOOL_CODE_BYTES, too_large
from cortexfs.abi.mounts import within
from cortexfs.abi.names import fnv1a
from cortexfs.host.files import replace
from cortexfs.sandbox.workspace import resolve_once
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.protocol import Invocation
from cortexfs.tools.workers.pool import python_command

_FOLDERS = ("bin", "model", "agent", "tool", "home", "shared")
_SHOWN = (ToolFile.description, ToolFile.schema, ToolFile.cap)


def tool_files(tool: ToolObject) -> dict[str, str]:
    """Return the files that show a tool in the sandbox. Its executable calls `tsh`."""
    files = {f"tool/{tool.name}.d/{control.name}": tool.text(control) for control in _SHOWN}
    header = f"#!/bin/sh\n# cortexfs.object=tool\n# cortexfs.name={tool.name}\n"
    name = "" if tool.name == "tsh" else tool.name
    return files | {f"tool/{tool.name}": f'{header}exec /ctx/bin/tsh {name} "$@"\n'}


def _code_folder(tool: str) -> str:
    return f"/tool/{tool}.d/code"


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


class InnerRoot:
    """The host folder that one sandbox sees as /ctx. The `Sandbox` owns it."""

    def __init__(self, folder: str, python: list[str], path: list[str]) -> None:
        self._folder = folder
        self._written: dict[str, str] = {}
        self._code: dict[str, str] = {}
        tsh = shlex.join(python_command(python, path, "tsh.main"))
        self._fixed = {"status": "ready\n", "bin/tsh": f'#!/bin/sh\nexec {tsh} "$@"\n'}
        for name in _FOLDERS:
            os.makedirs(f"{folder}/{name}")

    def update(self, files: dict[str, str]) -> None:
        """Make the directory hold these files, by their paths below /ctx, and no others."""
        files = files | self._fixed
        for name in [name for name in self._code if f"tool/{name}" not in files]:
            shutil.rmtree(self._folder + _code_folder(name), ignore_errors=True)
            del self._code[name]
        for name in self._written.keys() - files.keys():
            os.unlink(f"{self._folder}/{name}")
            if name.count("/") > 1:
                with suppress(OSError):
                    os.rmdir(os.path.dirname(f"{self._folder}/{name}"))
        for name, text in files.items():
            if self._written.get(name) != text:
                path = f"{self._folder}/{name}"
                os.makedirs(os.path.dirname(path), exist_ok=True)
                replace(
                    path,
                    text.encode(),
                    durable=False,
                    mode=0o555 if text.startswith("#!") else 0o444,
                )
        self._written = files

    def copy_tool(self, tool: ToolObject, invocation: Invocation) -> Invocation:
        """Copy a user's tool in, if it has changed, and point the invocation at the copy."""
        files, code_folder = _code_files(tool), _code_folder(tool.name)
        marks = [(name, s.st_mtime_ns, s.st_ctime_ns, s.st_size) for name, (_, s) in files.items()]
        version = fnv1a(repr((tool.code, sorted(marks))))
        if self._code.get(tool.name) != version:
            if sum(info.st_size for _, info in files.values()) > TOOL_CODE_BYTES:
                raise too_large(f"the folder of {tool.name}", TOOL_CODE_BYTES)
            self._code[tool.name] = ""
            shutil.rmtree(self._folder + code_folder, ignore_errors=True)
            for name, (path, info) in files.items():
                copy = f"{self._folder}{code_folder}/{name}"
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                _copy(_source(path, tool), copy)
                os.chmod(copy, info.st_mode & 0o555 | 0o400)
            self._code[tool.name] = version
        invocation.code = f"/ctx{code_folder}/{os.path.basename(tool.code)}"
        invocation.version = version
        return invocation
