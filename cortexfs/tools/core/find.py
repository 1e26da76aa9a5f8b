"""fs.list and fs.search."""

import os
from contextlib import suppress

from cortexfs.tools import process
from cortexfs.tools.core._textfile import real_path, shown
from cortexfs.tools.function import ToolError, tool
from cortexfs.tools.output import BoundedOutput

_SEARCH_SECONDS = 60


def _entry(entry: os.DirEntry[str]) -> str:
    name = shown(entry.name)
    with suppress(OSError):
        if entry.is_symlink():
            return f"{name} -> {shown(os.readlink(entry.path))}"
        if entry.is_dir():
            return f"{name}/"
    return name


@tool(name="fs.list", direct=True, readonly=True)
def list_directory(path: str = ".") -> str:
    """List a directory."""
    with os.scandir(real_path(path or ".")) as entries:
        lines = sorted(map(_entry, entries))
    return "".join(f"{line}\n" for line in lines) or "(empty)"


@tool(name="fs.search", direct=True, readonly=True)
def search(pattern: str, path: str = ".", glob: str = "") -> str:
    """Search files for a regular expression. glob, such as "*.py", picks the files."""
    command = [*process.ripgrep(), "--line-number", "--with-filename", "--no-heading"]
    command += ["--hidden", "--sort=path", "--crlf", "--max-columns=400", "--max-columns-preview"]
    command += [f"--glob={glob}"] if glob else []
    command += ["--glob=!.git", f"--regexp={pattern}"]
    command += ["--", real_path(path)] if path not in ("", ".") else []
    output, errors = BoundedOutput(), BoundedOutput(spill=False)
    status = process.run(command, _SEARCH_SECONDS, output, errors)
    found, trouble = output.finish().replace("\r\n", "\n"), errors.finish().strip()
    if status is None:
        raise ToolError(f"{found}[timed out after {_SEARCH_SECONDS} seconds; name a smaller path]")
    if status > 1 and not found and "No files were searched" not in trouble:
        raise ToolError(trouble)
    return found or "no matches"
