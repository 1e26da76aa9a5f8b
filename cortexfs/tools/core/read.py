"""fs.read."""

import io
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from cortexfs.abi.limits import KIB
from cortexfs.abi.tokens import estimate
from cortexfs.tools.core._textfile import (
    DETECT_BYTES,
    SAMPLE_BYTES,
    TextFormat,
    format_of,
    line_span,
    open_regular,
    real_path,
    result_room,
    shown,
)
from cortexfs.tools.function import ToolError, tool
from cortexfs.tools.protocol import ORIGIN, LargeFileRead, Result

OUTLINE_OVER_BYTES = 10 * KIB


def _numbered(text: io.TextIOBase) -> Iterator[tuple[int, str]]:
    """Lines, in pieces where they are long, so that no file is ever held whole."""
    number = 1
    while piece := text.readline(SAMPLE_BYTES):
        yield number, piece
        number += piece.endswith(("\n", "\r"))


def _excerpt(text: io.TextIOBase, first: int, last: int, size: int, room: int) -> str:
    kept: list[tuple[int, str]] = []
    number = 0
    for number, piece in _numbered(text):
        if number > last:
            break
        if number < first:
            continue
        if (needed := len(piece.encode())) > room:
            if number == first:
                kept.append((number, piece.encode()[:room].decode(errors="ignore") + "\n"))
                note = f"line {number} is cut here; read the rest of it with shell.exec"
            else:
                kept = [line for line in kept if line[0] < number]
                note = f'cut after line {number - 1}; go on with lines "{number}-"'
            return "".join(piece for _, piece in kept) + f"[{note}; the file has {size} bytes]"
        room -= needed
        kept.append((number, piece))
    if first > max(number, 1):
        raise ToolError(f"the file has only {number} lines")
    return "".join(piece for _, piece in kept)


def _lines(file: BinaryIO, form: TextFormat, first: int, last: int, room: int) -> str:
    """Return a range of lines, cut with a note if it takes more than `room` bytes."""
    file.seek(len(form.bom))
    text = io.TextIOWrapper(file, form.encoding, "replace", newline="")
    try:
        return _excerpt(text, first, last, os.fstat(file.fileno()).st_size, room)
    finally:
        text.detach()  # Leave the file open for the next range.


def _symbol(file: BinaryIO, form: TextFormat, path: str, symbol: str) -> str:
    import difflib

    from cortexfs.tools.core._source_files import load

    source = load(path).source
    if not (found := source.find(symbol)):
        known = {name: one.symbol for one in source.definitions for name in (one.name, one.symbol)}
        close = dict.fromkeys(known[name] for name in difflib.get_close_matches(symbol, known))
        remedy = f"the nearest are {', '.join(close)}" if close else "fs.outline lists what it does"
        broken = ", as far as its syntax errors let it be parsed" if source.errors else ""
        raise ToolError(f"{shown(path)} defines no {symbol[:80]!r}{broken}; {remedy}")
    parts, room = [], result_room()
    for index, one in enumerate(found):
        if room < KIB:
            parts.append(f"[{len(found) - index} more did not fit; fs.outline gives their lines]")
            break
        title = f"[{one.symbol}, lines {one.lead}-{one.last}]\n"
        text = _lines(file, form, one.lead, one.last, room - len(title.encode()))
        if len(found) > 1 or ORIGIN.get() == "model":
            text = title + text + ("" if text.endswith(("\n", "\r")) else "\n")
        parts.append(text)
        room -= len(text.encode())
    return "".join(parts)


def _outline(path: str, text: str, size: int) -> str:
    """What a model gets in place of `text`. Empty where it would tell nothing, or be longer."""
    from cortexfs.outlines.source import language_of

    if language_of(path, text) in ("", "markdown"):
        return ""
    from cortexfs.outlines.outline import render
    from cortexfs.tools.core._source_files import load

    with suppress(ToolError, RecursionError):
        source = load(path).source
        note = 'an outline, not the text: fs.read with symbol "Class.method", lines "10-40",'
        outline = render(source, result_room(), note=f"{note} or raw: true for all")
        if source.definitions and len(outline) < size:
            return outline
    return ""


@tool(name="fs.read", direct=True, readonly=True)
def read(path: str, lines: str = "", symbol: str = "", raw: bool = False) -> str | Result:
    """Read a file, its lines ("10-40") or a symbol ("Class.method")."""
    path, lines, symbol = real_path(path), lines.strip(), symbol.strip()
    if lines and symbol:
        raise ToolError("give lines or symbol, not both")
    first, last = line_span(lines)
    with open_regular(path) as file:
        form, size = format_of(file.read(DETECT_BYTES)), os.fstat(file.fileno()).st_size
        if form is None:
            raise ToolError(f"{shown(path)} is binary ({size} bytes); inspect it with a program")
        if symbol:
            text = _symbol(file, form, path, symbol)
        else:
            text = _lines(file, form, first, last, result_room())
    if ORIGIN.get() != "model":
        return text  # A user or a program may pipe it, so nothing is added.
    if size <= OUTLINE_OVER_BYTES:
        return text + form.note
    name = shown(os.path.realpath(path))
    if not (lines or symbol or raw) and (outline := _outline(path, text, size)):
        return Result(outline + form.note, reading=LargeFileRead(name, estimate(text)))
    return Result(text + form.note, reading=LargeFileRead(name))
