"""The tools fs.write and fs.replace."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from cortexfs.abi.errors import invalid
from cortexfs.abi.limits import MIB
from cortexfs.abi.text import BOM, adds_non_ascii
from cortexfs.tools import seen
from cortexfs.tools.core._syntax import syntax_note
from cortexfs.tools.core._textfile import (
    CHECKED_BYTES,
    ENCODING_HELP,
    NAME_ENCODING,
    TextFormat,
    codec_name,
    cut_line_in,
    escape_name,
    format_of,
    open_regular,
    real_path,
    save,
    text_format_of,
)
from cortexfs.tools.function import ToolError, tool

_EDIT_BYTES = 256 * MIB
_COMPARED_LINES, _COMPARED_WIDTH = 5000, 200
_NEWLINE = re.compile(r"\r\n|\n|\r")


@dataclass
class Edit:
    """One of the `edits` of fs.replace."""

    old: str
    new: str
    all: bool = False


class _InlineSchema:
    """Writes an edit's schema out, since some providers and small models cannot follow a $ref."""

    def __get_pydantic_json_schema__(self, *ignored: object) -> dict[str, Any]:
        fields = {"old": {"type": "string"}, "new": {"type": "string"}, "all": {"type": "boolean"}}
        return {"type": "object", "properties": fields, "required": ["old", "new"]}


def _start_of(path: str) -> bytes:
    try:
        with open_regular(path) as file:
            return file.read(CHECKED_BYTES)
    except FileNotFoundError:
        return b""


def _changed(path: str) -> ToolError:
    cause = f"{escape_name(path)} has changed since you last read it, so nothing was written"
    return ToolError(f"{cause}; read it again with fs.read, and keep that change")


def _needs_encoding(path: str) -> ToolError:
    cause = (
        f"{escape_name(path)} is not UTF-8 and the new text is not ASCII, so nothing was written"
    )
    return ToolError(f'{cause}; {NAME_ENCODING}, or "utf-8" to write the new text as UTF-8')


@tool(
    name="fs.write",
    parameters={
        "path": "The file. Missing directories are made.",
        "content": "Its whole new text.",
        "encoding": ENCODING_HELP,
    },
)
def write(path: str, content: str, encoding: str = "") -> str:
    """Create or overwrite a file."""
    target = real_path(path)
    if seen.current().has_changed(target):
        raise _changed(path)
    if (cut := cut_line_in(content)) and os.path.exists(target):
        cause = f"the content has fs.read's note {cut}, so the rest of that line would be lost"
        raise ToolError(f"{cause}; edit the file with fs.replace")
    text_format = format_of(before := _start_of(target), encoding)
    is_other_format = text_format.is_binary or not text_format.is_valid
    note = ""
    if is_other_format and not text_format.is_named:
        if not content.isascii():
            raise _needs_encoding(path)
        note = f"\n[the file was not UTF-8, and is now ASCII; to write another, {NAME_ENCODING}]"
    # A model writes plain newlines and no byte order mark, so keep the file's own.
    if "\r" not in content and not text_format.is_binary:
        content = content.replace("\n", text_format.newline)
    has_bom = text_format.has_bom or codec_name(encoding) in ("utf-8-sig", "utf-16", "utf-32")
    if has_bom and not content.startswith(BOM):
        content = BOM + content
    data = text_format.encode(content)
    save(target, data)
    seen.current().note(target)
    broken = syntax_note(target, format_of(data, encoding), before, data)
    return f"wrote {len(data)} bytes to {escape_name(path)}{note}{broken}"


def _line_of(text: str, offset: int) -> int:
    return len(_NEWLINE.findall(text, 0, offset)) + 1


def _nearest_line(text: str, old: str) -> str:
    """Quote the line of the file that is most like the first line of `old` that it lacks."""
    import difflib

    lines = [line.strip() for line in _NEWLINE.split(text, _COMPARED_LINES)[:_COMPARED_LINES]]
    wanted = (line.strip() for line in _NEWLINE.split(old))
    present = set(lines)
    missing = next((line for line in wanted if line and line not in present), "")
    short = (line for line in present if len(line) <= _COMPARED_WIDTH)
    close = difflib.get_close_matches(missing[:_COMPARED_WIDTH], short, 1, 0.75) if missing else []
    return f"line {lines.index(close[0]) + 1} is nearest: {close[0]}" if close else ""


def _not_found(text: str, old: str, path: str, note: str) -> ToolError:
    loose = re.search(r"\s+".join(map(re.escape, old.split()[:200])), text) if old.strip() else None
    hint = f"line {_line_of(text, loose.start())} differs only in spacing" if loose else ""
    hint = hint or _nearest_line(text, old) or "read the file and copy it exactly"
    hint = re.sub("[\ud800-\udfff]", "\ufffd", hint)
    return ToolError(f"old is not in {escape_name(path)}; {hint}{note}")


def _apply(data: bytes, text_format: TextFormat, edit: Edit, path: str) -> tuple[bytes, str]:
    """Return the content after one edit, and a report of it."""
    old, new, all = edit.old, edit.new, edit.all
    if not old:
        raise ToolError("old is empty; use fs.write to make a file")
    text = text_format.decode(data)
    # A newline in `old` matches any line ending, but never half of a CRLF.
    ending = r"(?:\r\n|(?<!\r)\n|\r(?!\n))"
    pattern = re.compile(ending.join(map(re.escape, _NEWLINE.split(old))))
    starts = [match.start() for match in pattern.finditer(text)]
    if not starts:
        raise _not_found(text, old, path, text_format.note)
    if not all and (second := pattern.search(text, starts[0] + 1)):
        lines = f"{_line_of(text, starts[0])} and {_line_of(text, second.start())}"
        raise ToolError(
            f"old occurs {max(2, len(starts))} times in {escape_name(path)},"
            f" first on lines {lines}; give more of its surroundings, or set all"
        )
    if not text_format.is_valid and not text_format.is_named and adds_non_ascii(old, new):
        raise _needs_encoding(path)

    def replacement(match: re.Match[str]) -> str:
        """Give `new` the line endings of the match in order, and then the nearest one."""
        endings = _NEWLINE.findall(match[0])
        nearest = _NEWLINE.search(text, match.start())
        usual = endings[-1] if endings else nearest[0] if nearest else text_format.newline
        remaining = iter(endings)
        return _NEWLINE.sub(lambda _: next(remaining, usual), new)

    # Copy the bytes between the matches: some encodings have two spellings for one character.
    edited, position, offset = bytearray(), 0, 0
    for match in pattern.finditer(text):
        start = offset + len(text_format.encode(text[position : match.start()]))
        edited += data[offset:start] + text_format.encode(replacement(match))
        position, offset = match.end(), start + len(text_format.encode(match[0]))
    edited += data[offset:]
    # In other encodings, the meaning of a byte can depend on the bytes before it.
    if text_format.encoding != "utf-8" and text_format.decode(bytes(edited)) != pattern.sub(
        replacement, text
    ):
        cause = f"this edit would change other text of a file in {text_format.encoding}"
        raise ToolError(f"{cause}; convert it first, with iconv")
    report = f"replaced {len(starts)} in {escape_name(path)}, from line {_line_of(text, starts[0])}"
    return bytes(edited), report


@tool(
    name="fs.replace",
    parameters={
        "path": "The file, absolute or from your starting directory.",
        "old": "The exact text, with its indentation and without line numbers.",
        "new": "What replaces it; empty to delete it.",
        "all": "Replace every match.",
        "edits": "Several edits of this file, in order: all are made, or none.",
        "encoding": ENCODING_HELP,
    },
)
def replace(
    path: str,
    old: str = "",
    new: str | None = None,
    all: bool = False,
    edits: Sequence[Annotated[Edit, _InlineSchema()]] = (),
    encoding: str = "",
) -> str:
    """Replace the exact text old with new in a file. It must occur once, unless all is true."""
    if new is None and (old or not edits):
        raise invalid("bad input for fs.replace: give old and new, or edits")
    edits = [*([] if new is None or (edits and not old) else [Edit(old, new, all)]), *edits]
    target = real_path(path)
    # One exact match replaces only text that the model knows, whatever else has changed.
    if (has_changed := seen.current().has_changed(target)) and any(edit.all for edit in edits):
        raise _changed(path)
    with open_regular(target) as file:
        if os.fstat(file.fileno()).st_size > _EDIT_BYTES:
            raise ToolError(f"{escape_name(path)} is over {_EDIT_BYTES // MIB} MiB; use shell.exec")
        data = before = file.read()
    text_format = text_format_of(data, encoding, escape_name(path))
    reports = []
    for number, edit in enumerate(edits, 1):
        try:
            data, report = _apply(data, text_format, edit, path)
        except ToolError as error:
            where = f"no edit was made, since in edit {number}, " if edits[1:] else ""
            raise ToolError(f"{where}{error}") from None
        reports.append(report)
    save(target, data)
    seen.current().note(target, is_current=not has_changed)
    return "\n".join(reports) + text_format.note + syntax_note(target, text_format, before, data)
