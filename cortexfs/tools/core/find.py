"""The tools fs.list and fs.search.

In fs.search, `encoding` applies to every file. ripgrep knows only the encodings of the web, and
reads UTF-16 by its byte order mark. Without `encoding`, only the ASCII text of a legacy file
matches.
"""

import os
import re
from contextlib import suppress
from typing import Annotated

from cortexfs.tools import child_process
from cortexfs.tools.core._textfile import (
    CHECKED_BYTES,
    NAME_ENCODING,
    codec_name,
    escape_name,
    format_of,
    open_regular,
    real_path,
    with_note,
)
from cortexfs.tools.function import Bounds, ToolError, tool
from cortexfs.tools.output import BoundedOutput

_MAX_GLOBS = 256
_SEARCH_SECONDS = 60
# ripgrep takes the web's names of encodings. These differ from Python's by more than a hyphen.
_RIPGREP_ENCODINGS = {
    "utf-8-sig": "utf-8",
    "utf-16-le": "utf-16le",
    "utf-16-be": "utf-16be",
    "cp874": "windows-874",
    "cp932": "shift_jis",
    "cp949": "euc-kr",
    "cp950": "big5",
    "big5hkscs": "big5",
    "iso2022_jp": "iso-2022-jp",
    "iso8859-16": "iso-8859-16",
    "mac-roman": "macintosh",
    "mac-cyrillic": "x-mac-cyrillic",
}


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


def _encoding_note(target: str, encoding: str, found: str) -> str:
    """Return a note if the one file that was searched has invalid bytes, or if a match has."""
    with suppress(OSError, ToolError), open_regular(target) as file:
        text_format = format_of(file.read(CHECKED_BYTES), encoding)
        if text_format.note or not file.read(1):
            return text_format.note
    if "\ufffd" in found:
        expected = encoding or "UTF-8"
        return f"\n[a file with \ufffd in its lines is not {expected}; {NAME_ENCODING}]"
    return ""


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
        "encoding": 'Only for files that are not UTF-8, such as "cp1252".',
    },
)
def search(
    pattern: str,
    path: str = ".",
    glob: str = "",
    context: Annotated[int, Bounds(ge=0, le=100)] = 0,
    ignore_case: bool = False,
    encoding: str = "",
) -> str:
    """Search the text of files, but for those that git ignores."""
    command = [*child_process.ripgrep(), "--line-number", "--with-filename", "--no-heading"]
    command += ["--hidden", "--sort=path", "--crlf", "--max-columns=400", "--max-columns-preview"]
    target = "" if path in ("", ".") else real_path(path)
    if glob:
        command.append(f"--glob={_anchored(glob)}")
    if target and "/" in glob and glob[0] != "!":  # ripgrep starts a glob here, not at the target.
        command.append(f"--glob=**/{_anchored(glob).lstrip('/')}")
    # ripgrep refuses a line break or a look-around without these flags, which no caller can give.
    if re.search(r"\\n|\n", pattern):
        command.append("--multiline")
    if re.search(r"\(\?<?[=!]|\\[1-9]", pattern):
        command.append("--engine=auto")
    command.append(f"--context={context}")
    if ignore_case:
        command.append("--ignore-case")
    command += ["--glob=!.git", f"--regexp={pattern}"]
    output, errors = BoundedOutput(), BoundedOutput(spill=False)
    if encoding:
        codec = codec_name(encoding)
        command.append(f"--encoding={_RIPGREP_ENCODINGS.get(codec, codec.replace('_', '-'))}")
    if target:
        command += ["--", target]
    status = child_process.run(command, _SEARCH_SECONDS, output, errors)
    found, error_text = output.finish().replace("\r\n", "\n"), errors.finish().strip()
    if encoding and "unknown encoding" in error_text:
        raise ToolError(f"ripgrep cannot search {encoding}; pipe the file through iconv to grep")
    if status is None:
        raise ToolError(f"{found}[timed out after {_SEARCH_SECONDS} seconds; name a smaller path]")
    if status > 1 and not found and "No files were searched" not in error_text:
        raise ToolError(error_text)
    return with_note(found or "no matches", _encoding_note(target, encoding, found))
