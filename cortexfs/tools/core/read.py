"""fs.read."""

import io
import os
from collections.abc import Iterator
from contextlib import suppress

from cortexfs.abi.limits import KIB
from cortexfs.abi.tokens import estimate
from cortexfs.tools.core._textfile import (
    SAMPLE_BYTES,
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


def _lines(path: str, first: int, last: int, room: int) -> tuple[str, int]:
    """The text, and the size of the whole file."""
    with open_regular(path) as file:
        form, size = format_of(file.read(SAMPLE_BYTES)), os.fstat(file.fileno()).st_size
        if form is None:
            raise ToolError(f"{shown(path)} is binary ({size} bytes); inspect it with a program")
        file.seek(len(form.bom))
        with io.TextIOWrapper(file, form.encoding, "replace", newline="") as text:
            return _excerpt(text, first, last, size, room), size


def _symbol(path: str, symbol: str) -> tuple[str, int]:
    import difflib

    from cortexfs.tools.core._source_files import load

    source = load(path).source
    if not (found := source.find(symbol)):
        known = {name: one.symbol for one in source.definitions for name in (one.name, one.symbol)}
        close = dict.fromkeys(known[name] for name in difflib.get_close_matches(symbol, known))
        remedy = f"the nearest are {', '.join(close)}" if close else "fs.outline lists what it does"
        broken = ", as far as its syntax errors let it be parsed" * bool(source.errors)
        raise ToolError(f"{shown(path)} defines no {symbol[:80]!r}{broken}; {remedy}")
    parts, room, size = [], result_room(), 0
    for index, one in enumerate(found):
        if room < KIB:
            parts.append(f"[{len(found) - index} more did not fit; fs.outline gives their lines]")
            break
        title = f"[{one.symbol}, lines {one.lead}-{one.last}]\n"
        text, size = _lines(path, one.lead, one.last, room - len(title.encode()))
        if len(found) > 1 or ORIGIN.get() == "model":
            text = title + text + "\n" * (not text.endswith(("\n", "\r")))
        parts.append(text)
        room -= len(text.encode())
    return "".join(parts), size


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
    text, size = _symbol(path, symbol) if symbol else _lines(path, *line_span(lines), result_room())
    if size <= OUTLINE_OVER_BYTES or ORIGIN.get() != "model":
        return text
    name = shown(os.path.realpath(path))
    if not (lines or symbol or raw) and (outline := _outline(path, text, size)):
        return Result(outline, reading=LargeFileRead(name, estimate(text)))
    return Result(text, reading=LargeFileRead(name))
