"""The tools fs.list and fs.search."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Annotated

from cortexfs.tools import child_process
from cortexfs.tools.core._textfile import (
    DETECT_BYTES,
    escape_name,
    format_of,
    open_regular,
    real_path,
)
from cortexfs.tools.function import Bounds, ToolError, tool
from cortexfs.tools.output import BoundedOutput
from cortexfs.tools.protocol import ORIGIN

_MAX_GLOBS = 256
_SEARCH_SECONDS = 60


def _format_entry(entry: os.DirEntry[str]) -> str:
    name = escape_name(entry.name)
    with suppress(OSError):
        if entry.is_symlink():
            return f"{name} -> {escape_name(os.readlink(entry.path))}"
        if entry.is_dir():
            return f"{name}/"
    return name


def _expand_braces(glob: str, before: int = 1) -> list[str]:
    """Return the globs that one with `{a,b}` stands for. ripgrep takes those, and git does not."""
    if not (found := re.search(r"\{([^{}]*,[^{}]*)\}", glob)):
        return [glob]
    if (count := before * (found[1].count(",") + 1)) > _MAX_GLOBS:
        raise ToolError(f"the braces stand for more than {_MAX_GLOBS} globs; use a * for some")
    spelled = (glob[: found.start()] + word + glob[found.end() :] for word in found[1].split(","))
    return [plain for each in spelled for plain in _expand_braces(each, count)]


def _anchored(glob: str) -> str:
    """A glob marks the top with a leading `/`, and would match nothing with `./`."""
    return glob[1:] if glob.startswith("./") else glob


@tool(
    name="fs.list",
    direct=True,
    readonly=True,
    parameters={
        "path": "The directory.",
        "glob": 'List the files at any depth that match, such as "*.py", but for ignored ones.',
    },
)
def list_directory(path: str = ".", glob: str = "") -> str:
    """List a directory, or find files by name."""
    if glob:
        from cortexfs.abi.ignore import compile_rules
        from cortexfs.tools.core._source_files import listing

        rules = compile_rules("\n".join(_expand_braces(_anchored(glob))))
        found = sorted(filter(rules.ignoring_rule, listing(real_path(path or "."))))
        return "".join(f"{escape_name(name)}\n" for name in found) or "no file matches"
    with os.scandir(real_path(path or ".")) as entries:
        lines = sorted(map(_format_entry, entries))
    return "".join(f"{line}\n" for line in lines) or "(empty)"


@contextmanager
def _as_utf8(path: str) -> Iterator[tuple[IO[bytes] | None, str]]:
    """Yield a UTF-8 copy and a note if `path` is one file in another encoding, for ripgrep."""
    data = b""
    with suppress(OSError, ToolError), open_regular(path) as file:
        data = file.read(DETECT_BYTES + 1)
    if len(data) > DETECT_BYTES or not (text_format := format_of(data)) or not text_format.note:
        yield None, ""
        return
    with tempfile.TemporaryFile() as copy:
        copy.write(data[len(text_format.bom) :].decode(text_format.encoding, "replace").encode())
        copy.seek(0)
        yield copy, text_format.note


@tool(
    name="fs.search",
    direct=True,
    readonly=True,
    parameters={
        "pattern": "A regular expression, as ripgrep takes it.",
        "path": "A directory or a file.",
        "glob": 'Search only matching files, such as "*.py".',
        "context": "How many lines to show around each match.",
        "ignore_case": "Match upper and lower case alike.",
    },
)
def search(
    pattern: str,
    path: str = ".",
    glob: str = "",
    context: Annotated[int, Bounds(ge=0, le=100)] = 0,
    ignore_case: bool = False,
) -> str:
    """Search the text of files, but for those that git ignores."""
    command = [*child_process.ripgrep(), "--line-number", "--with-filename", "--no-heading"]
    command += ["--hidden", "--sort=path", "--crlf", "--max-columns=400", "--max-columns-preview"]
    target = "" if path in ("", ".") else real_path(path)
    command += [f"--glob={_anchored(glob)}"] if glob else []
    if target and "/" in glob and glob[0] != "!":  # ripgrep starts a glob here, not at the target.
        command.append(f"--glob=**/{_anchored(glob).lstrip('/')}")
    # ripgrep refuses a line break or a look-around without these flags, which no caller can give.
    command += ["--multiline"] if re.search(r"\\n|\n", pattern) else []
    command += ["--engine=auto"] if re.search(r"\(\?<?[=!]|\\[1-9]", pattern) else []
    command += [f"--context={context}", *["--ignore-case"] * ignore_case]
    command += ["--glob=!.git", f"--regexp={pattern}"]
    output, errors = BoundedOutput(), BoundedOutput(spill=False)
    with _as_utf8(target) as (copy, note):
        command += ["--", "-" if copy else target] if target else []
        status = child_process.run(command, _SEARCH_SECONDS, output, errors, copy)
    found, error_text = output.finish().replace("\r\n", "\n"), errors.finish().strip()
    if copy:
        found = re.sub("(?m)^<stdin>", lambda _: target, found)
    if status is None:
        raise ToolError(f"{found}[timed out after {_SEARCH_SECONDS} seconds; name a smaller path]")
    if status > 1 and not found and "No files were searched" not in error_text:
        raise ToolError(error_text)
    return (found or "no matches") + (note if ORIGIN.get() == "model" else "")
