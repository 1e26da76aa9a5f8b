"""Find and load the source files that the outline tools parse."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from cortexfs.abi.limits import MIB
from cortexfs.outlines.definitions import LANGUAGES, language_of
from cortexfs.outlines.source_file import SourceFile, is_test
from cortexfs.tools import child_process
from cortexfs.tools.core._textfile import (
    TextFormat,
    escape_name,
    open_regular,
    real_path,
    text_format_of,
)
from cortexfs.tools.function import ToolError

# A syntax tree can take a hundred times the memory of its text.
FILE_BYTES = 4 * MIB
# In a whole tree, a larger file is assumed to be generated, and is skipped.
_TREE_FILE_BYTES = MIB
# A parsed file takes the memory of this many names, even if it has none.
_NAMES_PER_FILE = 2
_LIST_SECONDS = 60
_SKIPPED = (".git", "node_modules", "__pycache__", ".venv")


def load(path: str, name: str = "", encoding: str = "") -> tuple[SourceFile, TextFormat]:
    """Read a source file, or raise if it has no outline. `name` is the name to show for it."""
    name = escape_name(name or path)
    with open_regular(path) as file:
        data = file.read(FILE_BYTES + 1)
    text_format = text_format_of(data, encoding, name)
    if len(data) > FILE_BYTES:
        raise ToolError(f"{name} is over {FILE_BYTES // MIB} MiB; use fs.search, then read lines")
    text = text_format.read(data)
    if not (language := language_of(path, text)):
        known = " ".join(LANGUAGES)
        raise ToolError(f"{name} has no outline; use fs.search or read lines. These have: {known}")
    return SourceFile(name, language, text), text_format


def listing(folder: str) -> list[str]:
    """Return the files under a folder that no .gitignore excludes, even outside a repository."""
    os.scandir(folder).close()
    command = [*child_process.ripgrep(), "--files", "--null", "--hidden"]
    # Inside a repository, this flag would also apply the rules of the folders above it.
    real = Path(folder).resolve()
    if not any(os.path.lexists(parent / ".git") for parent in (real, *real.parents)):
        command.append("--no-require-git")
    command += [f"--glob=!{name}" for name in _SKIPPED]
    try:
        result = subprocess.run(
            command, cwd=folder, input=b"", capture_output=True, timeout=_LIST_SECONDS
        )
    except subprocess.TimeoutExpired:
        cause = f"{escape_name(folder)} is too large to list"
        raise ToolError(f"{cause}; name a smaller path") from None
    return sorted(os.fsdecode(result.stdout).split("\0")[:-1])


def _not_utf8(names: list[str]) -> str:
    which = f"{names[0]} and {len(names) - 1} more are" if names[1:] else f"{names[0]} is"
    return f"{which} not UTF-8; fs.outline and fs.read take an encoding"


def tree(
    path: str, max_bytes: int, prefix: bool = False, max_names: int | None = None
) -> tuple[list[str], list[SourceFile], str]:
    """Return all file names, up to `max_bytes` of source files, and a note on skipped files.

    With `max_names`, files are parsed until they define and import that many names.
    """
    path = real_path(path or ".")
    if os.path.isfile(path):
        file, text_format = load(path, "" if prefix else os.path.basename(path))
        note = "" if text_format.is_valid else _not_utf8([file.path])
        return [file.path], [] if file.language == "markdown" else [file], note
    names, files, skipped = listing(path), [], 0
    invalid: list[str] = []
    code = (name for name in names if language_of(name) not in ("", "markdown"))
    for name in sorted(code, key=lambda name: (is_test(name), name.count("/"))):
        skipped += 1
        if max_names is not None and max_names <= 0:
            continue
        with suppress(OSError, ToolError):
            size = os.path.getsize(full_path := os.path.normpath(f"{path}/{name}"))
            if size <= min(max_bytes, _TREE_FILE_BYTES) and ".min." not in name:
                file, text_format = load(full_path, "" if prefix else name)
                files.append(file)
                if not text_format.is_valid:
                    invalid.append(file.path)
                max_bytes, skipped = max_bytes - size, skipped - 1
                if max_names is not None:
                    source = files[-1].source
                    max_names -= _NAMES_PER_FILE + len(source.definitions) + len(source.imported)
    notes = []
    if skipped:
        notes.append(f"{skipped} source files not parsed (too large, too many or unreadable)")
    if invalid:
        notes.append(_not_utf8(invalid))
    note = "; ".join(notes)
    return list(map(escape_name, names)), sorted(files, key=lambda file: file.path), note
