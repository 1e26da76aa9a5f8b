"""The tool fs.read.

If the text does not fit in one result, each line of over 2,000 characters is cut to 500, with a
note. Asking for that line alone gives up to a whole result of it. `fs.write` refuses to overwrite a
file with text that has such a note.
"""

import io
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import BinaryIO

from cortexfs.abi.limits import KIB, MIB
from cortexfs.abi.messages import image_type
from cortexfs.abi.tokens import estimate
from cortexfs.tools import seen
from cortexfs.tools.core._documents import PDF_START, image_result, pdf_text
from cortexfs.tools.core._textfile import (
    CHECKED_BYTES,
    ENCODING_HELP,
    SAMPLE_BYTES,
    TextFormat,
    cut_line_note,
    escape_name,
    line_span,
    max_result_bytes,
    open_regular,
    real_path,
    text_format_of,
    with_note,
)
from cortexfs.tools.function import ToolError, tool
from cortexfs.tools.protocol import ORIGIN, LargeFileRead, Result

OUTLINE_OVER_BYTES = 10 * KIB
# A source file within both of these is shown whole: asking for its parts would cost more.
_WHOLE_LINES = 500
_WHOLE_CHARACTERS = 32 * KIB
_SKIPPED_LINES = 1000
_LONG_LINE = 2000
_SHOWN_OF_LONG_LINE = 500


def _skip(text: io.TextIOBase, first: int) -> int:
    """Pass over whole blocks that end before the line `first`, and return the line's number."""
    number = 1
    while first - number > _SKIPPED_LINES:
        before, block = text.tell(), text.read(MIB)
        if block.endswith("\r"):  # Never stop between the halves of a CRLF.
            block += text.readline(SAMPLE_BYTES)
        count = block.count("\n")
        if "\r" in block:  # Looking is much faster than counting.
            count += block.count("\r") - block.count("\r\n")
        if len(block) < MIB or number + count >= first:
            text.seek(before)
            break
        number += count
    return number


def _numbered(text: io.TextIOBase, number: int) -> Iterator[tuple[int, str]]:
    """Yield numbered lines. A long line comes in pieces, so that memory use stays bounded."""
    while piece := text.readline(SAMPLE_BYTES):
        yield number, piece
        number += piece.endswith(("\n", "\r"))


def _shortened(pieces: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Yield whole lines, with a note in place of most of a long one."""
    for number, group in groupby(pieces, lambda piece: piece[0]):
        start, length, ending = "", 0, ""
        for _, piece in group:
            body = piece.rstrip("\r\n")
            start, length, ending = start or body, length + len(body), piece[len(body) :]
        if length > _LONG_LINE:
            start = start[:_SHOWN_OF_LONG_LINE] + cut_line_note(
                number, length - _SHOWN_OF_LONG_LINE
            )
        yield number, start + ending


def _excerpt(
    lines: Iterator[tuple[int, str]],
    first: int,
    last: int,
    size: int,
    max_bytes: int,
    numbers: bool,
) -> tuple[str, bool]:
    """Return the text of a range, and whether that is all of it."""
    pieces: list[tuple[int, str]] = []
    number = 0
    for number, piece in lines:
        if number > last:
            break
        if number < first:
            continue
        if numbers and not (pieces and pieces[-1][0] == number):
            piece = f"{number}\t{piece}"
        if (needed := len(piece.encode())) > max_bytes:
            if number == first:
                pieces.append((number, piece.encode()[:max_bytes].decode(errors="ignore") + "\n"))
                note = f"line {number} is cut here; read the rest of it with shell.exec"
            else:
                pieces = [line for line in pieces if line[0] < number]
                note = f'cut after line {number - 1}; go on with lines "{number}-"'
            shown = "".join(piece for _, piece in pieces)
            return f"{shown}[{note}; the file has {size} bytes]", False
        max_bytes -= needed
        pieces.append((number, piece))
    if first > max(number, 1):
        raise ToolError(f"the file has only {number} lines")
    return "".join(piece for _, piece in pieces), True


def _lines(
    file: BinaryIO, text_format: TextFormat, first: int, last: int, max_bytes: int, numbers: bool
) -> str:
    """Return a range of lines, cut with a note if it takes more than `max_bytes`.

    For a model, long lines are cut first, so that they do not crowd out the others.
    """
    file.seek(0)
    text = io.TextIOWrapper(file, text_format.reading_codec, "replace", newline="")
    try:
        wanted = first, last, os.fstat(file.fileno()).st_size, max_bytes, numbers
        excerpt, is_whole = _excerpt(_numbered(text, _skip(text, first)), *wanted)
        if is_whole or first == last or ORIGIN.get() != "model":
            return excerpt
        text.seek(0)
        return _excerpt(_shortened(_numbered(text, _skip(text, first))), *wanted)[0]
    finally:
        text.detach()  # Leave the file open for the next range.


def _symbol(file: BinaryIO, text_format: TextFormat, path: str, symbol: str, numbers: bool) -> str:
    """Return the source of each definition that matches `symbol`."""
    import difflib

    from cortexfs.tools.core._source_files import load

    source = load(path, encoding=text_format.encoding)[0].source
    if not (found := source.find(symbol)):
        known = {
            name: definition.symbol
            for definition in source.definitions
            for name in (definition.name, definition.symbol)
        }
        nearest = dict.fromkeys(known[name] for name in difflib.get_close_matches(symbol, known))
        listing = "fs.outline lists what it does"
        remedy = f"the nearest are {', '.join(nearest)}" if nearest else listing
        broken = ", as far as its syntax errors let it be parsed" if source.errors else ""
        raise ToolError(f"{escape_name(path)} defines no {symbol[:80]!r}{broken}; {remedy}")
    parts, max_bytes = [], max_result_bytes()
    for index, definition in enumerate(found):
        if max_bytes < KIB:
            parts.append(f"[{len(found) - index} more did not fit; fs.outline gives their lines]")
            break
        title = f"[{definition.symbol}, lines {definition.lead}-{definition.last}]\n"
        available = max_bytes - len(title.encode())
        text = _lines(file, text_format, definition.lead, definition.last, available, numbers)
        if len(found) > 1 or ORIGIN.get() == "model":
            text = title + text + ("" if text.endswith(("\n", "\r")) else "\n")
        parts.append(text)
        max_bytes -= len(text.encode())
    return "".join(parts)


def _outline(path: str, text: str, size: int, encoding: str) -> str:
    """Return the outline to give a model instead of `text`, or "" if it is empty or longer."""
    from cortexfs.outlines.definitions import language_of

    if language_of(path, text) in ("", "markdown"):
        return ""
    from cortexfs.outlines.outline import render
    from cortexfs.tools.core._source_files import load

    with suppress(ToolError, RecursionError):
        source = load(path, encoding=encoding)[0].source
        note = 'an outline, not the text: fs.read with symbol "Class.method", lines "10-40",'
        outline = render(source, max_result_bytes(), note=f"{note} or raw: true for all")
        if source.definitions and len(outline) < size:
            return outline
    return ""


@tool(
    name="fs.read",
    direct=True,
    readonly=True,
    parameters={
        "path": "The file, absolute or from your starting directory.",
        "lines": 'A range, such as "10-40" or "200-". For a PDF, its pages.',
        "symbol": 'A definition, such as "Class.method".',
        "raw": "Give the text of a long source file, and not its outline.",
        "numbers": "Put its number before each line.",
        "encoding": ENCODING_HELP,
    },
)
def read(
    path: str,
    lines: str = "",
    symbol: str = "",
    raw: bool = False,
    numbers: bool = False,
    encoding: str = "",
) -> str | Result:
    """Read a file, its lines ("10-40") or a symbol ("Class.method"). It shows images too."""
    path, lines, symbol = real_path(path), lines.strip(), symbol.strip()
    if lines and symbol:
        raise ToolError("give lines or symbol, not both")
    first, last = line_span(lines)
    seen.current().note(path)  # Before the read, so that a change during it counts as unseen.
    with open_regular(path) as file:
        start = file.read(CHECKED_BYTES)
        file.seek(0)
        if ORIGIN.get() == "model" and image_type(start) and b"\0" in start:
            return image_result(file, escape_name(path))
        if start.startswith(PDF_START) and not raw:
            return pdf_text(file, first, last, max_result_bytes())
        size = os.fstat(file.fileno()).st_size
        text_format = text_format_of(start, encoding, f"{escape_name(path)} ({size} bytes)")
        if symbol:
            text = _symbol(file, text_format, path, symbol, numbers)
        else:
            text = _lines(file, text_format, first, last, max_result_bytes(), numbers)
    if size > CHECKED_BYTES and "\ufffd" in text:
        text_format = replace(text_format, is_valid=False)
    if ORIGIN.get() != "model" or size <= OUTLINE_OVER_BYTES:
        return with_note(text, text_format.note)
    name = escape_name(os.path.realpath(path))
    is_long = text.count("\n") > _WHOLE_LINES or len(text) > _WHOLE_CHARACTERS
    if (
        is_long
        and not (lines or symbol or raw or numbers)
        and (outline := _outline(path, text, size, encoding))
    ):
        return Result(outline + text_format.note, reading=LargeFileRead(name, estimate(text)))
    return Result(text + text_format.note, reading=LargeFileRead(name))
